#include "probe/platform/capture_folder.h"

#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

bool capture_save_file(const char *folder, const char *name, const char *text, struct error *error)
{
    AUTO_FREE char *path = text_format("%s/%s", folder, name);

    /* If one of these fails, so does the open(), which says why. */
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0 || dprintf(fd, "%s\n", text) < 0)
        return error_system(error, errno, "cannot write %s", path);
    return true;
}

static bool save_source(const char *folder, const struct event_source *source, struct error *error)
{
    AUTO_FREE char *path = text_format("%s/" SOURCES_PATH "/%s", folder, source->name);
    AUTO_FREE char *type = text_format("%d", source->type);

    return capture_save_file(path, "type", type, error) &&
           (!*source->cpus || capture_save_file(path, "cpus", source->cpus, error));
}

/* Files left from another machine would be judged along with this one's. */
bool capture_check_unused(const char *folder, struct error *error)
{
    DIR *listing = opendir(folder);
    int entries = 0;

    if (!listing)
        return (errno == ENOENT && *folder) ||
               error_system(error, errno, "cannot capture into '%s'", folder);
    while (entries <= 2 && readdir(listing))
        entries++;
    closedir(listing);
    if (entries <= 2)
        return true;
    error_set(error, "cannot capture into %s: it is not empty", folder);
    return error_remedy(error, "name a new folder");
}

bool facts_save(const struct facts *facts, const char *folder, struct error *error)
{
    AUTO(buffer) struct buffer cpuid = {0};

    if (!capture_check_unused(folder, error))
        return false;
    cpuid_format(&facts->cpuid, &cpuid);
    if (facts->cpuid.count &&
        !capture_save_file(folder, CPUID_PATH, text_trim(buffer_text(&cpuid)), error))
        return false;
    for (int file = 0; file < FILE_COUNT; file++) {
        if (facts->files[file] &&
            !capture_save_file(folder, facts_path(file), facts->files[file], error))
            return false;
    }
    for (size_t at = 0; at < facts->source_count; at++) {
        if (!save_source(folder, &facts->sources[at], error))
            return false;
    }
    return true;
}
