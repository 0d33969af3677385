#include "agent/symbols/mapping.h"

#include "common/file.h"
#include "common/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define MAPS_LIMIT (63 * MIB)

/* "55d0c4a00000-55d0c4a21000 r-xp 00002000 fe:00 1234   /usr/bin/xz" */
static bool parse_line(char *line, char right, struct mapping *mapping)
{
    const char *rights = strchrnul(line, ' ');
    unsigned major, minor;
    int path_at = 0;

    if (!memchr(rights, right, strnlen(rights, sizeof(" rwx") - 1)))
        return false;
    /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers */
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64 " %n",
               &mapping->start, &mapping->end, &mapping->offset, &major, &minor, &mapping->inode,
               &path_at) != 6)
        return false;
    mapping->device = makedev(major, minor);
    mapping->path = line + path_at;
    return true;
}

/* A newline is written as \012, and so is \012. The link has the path's true bytes. */
static char *true_path_of(pid_t tid, const struct mapping *mapping)
{
    if (!strstr(mapping->path, "\\012"))
        return NULL;
    return file_read_link("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, mapping->start,
                          mapping->end);
}

bool mapping_list(pid_t tid, char right,
                  bool (*visit)(void *context, const struct mapping *mapping), void *context)
{
    AUTO_FREE char *text = file_read_text(MAPS_LIMIT, "/proc/%d/maps", tid);
    struct mapping mapping = {0};

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (!parse_line(line, right, &mapping))
            continue;

        AUTO_FREE char *true_path = true_path_of(tid, &mapping);

        mapping.path = true_path ?: mapping.path;
        if (!visit(context, &mapping))
            break;
    }
    return text;
}
