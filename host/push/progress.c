#include "host/push/progress.h"

#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#define EXTENSION ".progress"

static char *path_of(const char *folder, const struct destination *destination)
{
    return text_format("%s/%s-%08lx" EXTENSION, folder, destination->protocol->name,
                       crc32(0, (const uint8_t *)destination->url, strlen(destination->url)));
}

static void reassign(const char *folder, const char *name, const struct destination *destinations,
                     size_t count)
{
    AUTO_FREE char *old = text_format("%s/%s", folder, name), *successor = NULL;

    for (size_t i = count; i-- > 0;) {
        AUTO_FREE char *path = path_of(folder, &destinations[i]);

        if (text_equal(path, old))
            return;
        if (text_starts_with(name, destinations[i].protocol->name) && access(path, F_OK) != 0) {
            free(successor);
            successor = TAKE(path);
        }
    }
    if (!successor || rename(old, successor) != 0) {
        log_note("a destination is no longer named, so nothing more is kept for it");
        unlink(old);
    }
}

void progress_reassign(const char *folder, const struct destination *destinations, size_t count)
{
    AUTO(buffer) struct buffer names = {0};

    file_read(folder, FILE_NAMES, OUTBOX_LISTING_LIMIT, &names);
    for (struct cursor list = cursor_over(names.bytes, names.size); cursor_left(&list);) {
        const char *name = cursor_string(&list);

        if (text_ends_with(name, EXTENSION))
            reassign(folder, name, destinations, count);
    }
}

static size_t size_of(const struct push_progress *progress)
{
    return offsetof(struct push_progress, open) + progress->open_count * sizeof(*progress->open);
}

static uint64_t checksum_of(const struct push_progress *progress)
{
    size_t skipped = sizeof(progress->checksum);

    return crc32(1, (const uint8_t *)progress + skipped, size_of(progress) - skipped);
}

bool progress_save(int fd, struct push_progress *progress)
{
    progress->checksum = checksum_of(progress);
    return pwrite(fd, progress, size_of(progress), 0) == (ssize_t)size_of(progress);
}

int progress_open(const char *folder, const struct destination *destination,
                  struct outbox_extent extent, struct push_progress *progress, struct error *error)
{
    AUTO_FREE char *path = path_of(folder, destination);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    *progress = (struct push_progress){0};

    ssize_t size = fd < 0 ? -1 : read(fd, progress, sizeof(*progress));

    if (size == 0) {
        progress->next = extent.end;
    } else if (size > 0 && (progress->open_count > PARALLEL_LIMIT ||
                            progress->checksum != checksum_of(progress) ||
                            progress->next.bytes > extent.written)) {
        log_warning("%s is damaged, or not of this outbox, so all that is there goes to %s again",
                    path, destination->name);
        *progress = (struct push_progress){.next = extent.start};
    }
    if (size >= 0 && progress_save(fd, progress) && fdatasync(fd) == 0)
        return take_descriptor(&fd);
    error_system(error, errno, "cannot write %s", path);
    return -1;
}
