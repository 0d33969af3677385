#include "report/annotate/source_search.h"

#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

bool is_name_character(char character)
{
    return isalnum((unsigned char)character) || character == '_' || character & 0x80;
}

bool line_mentions(const char *line, const char *name)
{
    for (const char *at = line; (at = strstr(at, name)); at++)
        if ((at == line || !is_name_character(at[-1])) && !is_name_character(at[strlen(name)]))
            return true;
    return false;
}

uint32_t source_first_mention(const struct source_file *file, const char *name)
{
    for (size_t i = 0; i < file->lines.count; i++)
        if (line_mentions(file->lines.items[i], name))
            return i + 1;
    return 0;
}

struct source_file *source_search_folders(const char *path, const string_list *folders,
                                          struct error *error)
{
    struct error failure;

    error_system(error, ENOENT, "cannot find %s", path);
    ARRAY_EACH (folder, folders) {
        struct source_file *file = source_file_find(path, *folder, &failure);

        if (file)
            return file;
        if (failure.code != ENOENT)
            *error = failure;
    }
    return NULL;
}

/* The folder that the user works in, unless that has all their files. The caller frees it. */
static char *project_folder(void)
{
    AUTO_FREE char *folder = realpath(".", NULL), *home = realpath(getenv("HOME") ?: "/", NULL);

    return folder && !path_is_within(home ?: "/", folder) ? TAKE(folder) : NULL;
}

/* A process that could choose both the file and the lines could have any part of it shown. */
static bool check_function(const struct source_query *query, const struct source_file *file,
                           const char *project, struct error *error)
{
    if (query->name)
        return source_first_mention(file, query->name) ||
               error_set(error,
                         "will not show %s, which has no %s: it is another file, or has changed",
                         query->path, query->name);
    return (query->was_recorded_here && project && path_is_within(file->path, project)) ||
           error_set(error,
                     "will not show %s: a function without a name cannot be checked against it",
                     query->path);
}

/* What it says of any other path does not depend on what is there. */
static struct source_file *read_in_project(const char *path, const char *project,
                                           struct error *error)
{
    struct source_file *file = project ? source_file_read(path, project, error) : NULL;

    if (!file)
        error_set(error,
                  "the samples may be from elsewhere, and the current project has no source %s",
                  path);
    return file;
}

static struct source_file *read_recorded(const struct source_query *query, const char *project,
                                         struct error *error)
{
    if (!query->was_recorded_here && !query->is_from_debug_file)
        return read_in_project(query->path, project, error);
    /* Java, for one, gives no more than a package and a name. */
    if (*query->path != '/' && project)
        return source_file_find(query->path, project, error);
    return source_file_read(query->path, NULL, error);
}

struct source_file *source_search_recorded(const struct source_query *query, struct error *error)
{
    AUTO_FREE char *project = project_folder();
    AUTO(source_file) struct source_file *file = read_recorded(query, project, error);

    return file && (query->is_from_debug_file || check_function(query, file, project, error))
               ? TAKE(file)
               : NULL;
}
