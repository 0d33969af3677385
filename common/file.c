#include "common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

bool file_read_all(int fd, size_t limit, struct buffer *into)
{
    for (size_t total = 0; total <= limit;) {
        size_t wanted = MAX(4 * KIB, total / 2);
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(into, wanted), wanted));

        if (got <= 0)
            return got == 0;
        into->size += got;
        total += got;
    }
    errno = EFBIG;
    return false;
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

    AUTO_CLOSE int fd = fits ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;

    if (fd < 0 || !file_read_all(fd, limit, &contents))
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
    char path[PATH_MAX], target[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    bool fits = format_path(path, path_format, arguments);
    va_end(arguments);

    ssize_t size = fits ? readlink(path, target, sizeof(target)) : -1;

    return size < 0 ? NULL : duplicate(target, size);
}

bool file_read_random(void *bytes, size_t size)
{
    if (getrandom(bytes, size, GRND_NONBLOCK) == (ssize_t)size)
        return true;

    /* Before Linux 3.17, or so early in a boot that getrandom() would wait. */
    AUTO_CLOSE int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

    return fd >= 0 && read(fd, bytes, size) == (ssize_t)size;
}
