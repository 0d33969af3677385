#include "proto/recording_origin.h"

#include "common/log.h"
#include "common/memory.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ATTRIBUTE "user.virtprof.recorded"
#define MARK_SIZE_LIMIT 128

/* Copies and archives can bring attributes along, and writing over a file keeps them. */
static char *mark_for(const char *path, struct statx *file)
{
    if (text_equal(path, "-") ||
        statx(AT_FDCWD, path, 0, STATX_BASIC_STATS | STATX_BTIME, file) != 0 ||
        !S_ISREG(file->stx_mode))
        return NULL;
    return text_format("%ju %jd.%09u %jd.%09u %ju", (uintmax_t)file->stx_ino,
                       (intmax_t)file->stx_btime.tv_sec, file->stx_btime.tv_nsec,
                       (intmax_t)file->stx_mtime.tv_sec, file->stx_mtime.tv_nsec,
                       (uintmax_t)file->stx_size);
}

void recording_mark_local(const char *path, uint64_t size)
{
    struct statx file;
    AUTO_FREE char *mark = mark_for(path, &file);

    if (mark && file.stx_size == size && setxattr(path, ATTRIBUTE, mark, strlen(mark), 0) != 0)
        log_debug("cannot mark %s as recorded here: %s", path, strerror(errno));
}

bool recording_is_local(const char *path)
{
    struct statx file;
    AUTO_FREE char *mark = mark_for(path, &file);
    char found[MARK_SIZE_LIMIT + 1] = "";

    return mark && (file.stx_uid == geteuid() || file.stx_uid == 0) &&
           getxattr(path, ATTRIBUTE, found, MARK_SIZE_LIMIT) > 0 && text_equal(found, mark);
}
