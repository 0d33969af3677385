#include "common/file.h"

#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static file_reader *chosen_reader = file_read_directly;

static bool read_up_to(int fd, size_t limit, struct buffer *into)
{
    for (size_t total = 0; total < limit;) {
        size_t wanted = MIN(MAX(4 * KIB, total / 2), limit - total);
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(into, wanted), wanted));

        if (got <= 0)
            return got == 0;
        into->size += got;
        total += got;
    }
    return true;
}

static bool is_within(size_t size, size_t limit)
{
    if (size > limit)
        errno = EFBIG;
    return size <= limit;
}

bool file_read_all(int fd, size_t limit, struct buffer *into)
{
    size_t before = into->size;

    return read_up_to(fd, MAX(limit + 1, limit), into) && is_within(into->size - before, limit);
}

static bool read_link(const char *path, size_t limit, struct buffer *into)
{
    ssize_t size = readlink(path, (char *)buffer_reserve(into, PATH_MAX), MIN(limit, PATH_MAX));

    into->size += MAX(size, 0);
    return size >= 0;
}

static bool read_names(const char *path, size_t limit, struct buffer *into)
{
    DIR *folder = opendir(path);
    size_t before = into->size;

    if (!folder)
        return false;
    for (const struct dirent *entry;
         (entry = readdir(folder)) && into->size - before + strlen(entry->d_name) < limit;)
        buffer_append(into, entry->d_name, strlen(entry->d_name) + 1);
    closedir(folder);
    return true;
}

static bool read_contents(const char *path, size_t limit, struct buffer *into)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    return fd >= 0 && read_up_to(fd, limit, into);
}

/* The kernel's own files, of which some are consumed by reading, have no size. */
static bool read_regular(const char *path, size_t limit, struct buffer *into)
{
    AUTO_CLOSE int handle = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FREE char *same = text_format("/proc/self/fd/%d", handle);
    struct stat status;

    if (handle < 0 || fstat(handle, &status) != 0)
        return false;
    errno = EINVAL;
    return S_ISREG(status.st_mode) && status.st_size && read_contents(same, limit, into);
}

bool file_read_directly(const char *path, enum file_part part, size_t limit, struct buffer *into)
{
    static bool (*const readers[])(const char *, size_t, struct buffer *) = {
        [FILE_CONTENTS] = read_contents,
        [FILE_REGULAR] = read_regular,
        [FILE_LINK] = read_link,
        [FILE_NAMES] = read_names,
    };

    return readers[part](path, limit, into);
}

bool file_read(const char *path, enum file_part part, size_t limit, struct buffer *into)
{
    return chosen_reader(path, part, limit, into);
}

void file_set_reader(file_reader *reader)
{
    chosen_reader = reader;
}

bool file_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));

        if (written < 0)
            return false;
        done += written;
    }
    return true;
}

static bool format_path(char path[static PATH_MAX], const char *format, va_list arguments)
{
    if (vsnprintf(path, PATH_MAX, format, arguments) < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

char *file_read_text(size_t limit, const char *path_format, ...)
{
    AUTO(buffer) struct buffer contents = {0};
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    bool fits = format_path(path, path_format, arguments);
    va_end(arguments);

    if (!fits || !file_read(path, FILE_CONTENTS, limit + 1, &contents) ||
        !is_within(contents.size, limit))
        return NULL;
    buffer_text(&contents);
    return (char *)TAKE(contents.bytes);
}

int64_t file_read_number(int64_t otherwise, const char *path)
{
    AUTO_FREE char *text = file_read_text(64, "%s", path);
    char *end = text;
    int64_t number = text ? strtoll(text, &end, 10) : 0;

    return end == text ? otherwise : number;
}

char *file_read_link(const char *path_format, ...)
{
    AUTO(buffer) struct buffer target = {0};
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    bool fits = format_path(path, path_format, arguments);
    va_end(arguments);

    return fits && file_read(path, FILE_LINK, PATH_MAX, &target) ? text_copy(buffer_text(&target))
                                                                 : NULL;
}

bool file_read_random(void *bytes, size_t size)
{
    if (getrandom(bytes, size, GRND_NONBLOCK) == (ssize_t)size)
        return true;

    /* Before Linux 3.17, or so early in a boot that getrandom() would wait. */
    AUTO_CLOSE int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

    return fd >= 0 && read(fd, bytes, size) == (ssize_t)size;
}
