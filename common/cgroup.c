#include "common/cgroup.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"

#include <fnmatch.h>
#include <string.h>

char *cgroup_read_mounts(void)
{
    return file_read_text(16 * MIB, "/proc/self/mountinfo");
}

char *cgroup_read_membership(pid_t pid, pid_t tid)
{
    return file_read_text(MIB, "/proc/%d/task/%d/cgroup", pid, tid);
}

/* The part of `path` from `folder` down, or NULL if it lies elsewhere. */
static const char *below(const char *folder, const char *path)
{
    size_t size = strlen(folder);

    return text_starts_with(path, folder) && (path[size] == '/' || !path[size]) ? path + size
                                                                                : NULL;
}

static bool has_word(const char *list, const char *word)
{
    AUTO_FREE char *wrapped_list = text_format(",%s,", list);
    AUTO_FREE char *wrapped_word = text_format(",%s,", word);

    return strstr(wrapped_list, wrapped_word);
}

/* A version 1 mount's options name its controllers among other things. */
static char *controller_among(char *options)
{
    static const char *const others[] = {"rw", "ro", "xattr", "seclabel", "noprefix"};

    for (const char *option; (option = strsep(&options, ","));) {
        bool is_other = strchr(option, '=') && !text_starts_with(option, "name=");

        TABLE_EACH (other, others)
            is_other |= text_equal(option, *other);
        if (!is_other)
            return text_copy(option);
    }
    return NULL;
}

struct mount {
    const char *root; /* the group at the mount point, with no slash at the end */
    const char *point;
    char *controllers; /* among other options; NULL for version 2 */
};

/* Takes lines up to a cgroup's: ID PARENT DEVICE ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS */
static bool next_mount(char **lines, struct mount *mount)
{
    for (char *line; (line = strsep(lines, "\n"));) {
        char *head[5], *tail = strstr(line, " - cgroup");

        if (!tail)
            continue;
        tail += strlen(" - ");
        TABLE_EACH (field, head)
            *field = strsep(&line, " ");

        bool is_version_2 = text_equal(strsep(&tail, " "), "cgroup2");

        strsep(&tail, " ");
        if (!head[4] || !tail)
            continue;
        *mount = (struct mount){text_equal(head[3], "/") ? "" : head[3], head[4],
                                is_version_2 ? NULL : tail};
        return true;
    }
    return false;
}

struct cgroup cgroup_parse(const char *typed, const char *mounts)
{
    AUTO_FREE char *lines = text_copy(mounts);
    AUTO_FREE char *path = text_format("%s%s", *typed == '/' ? "" : "/", typed);

    while (text_ends_with(path, "/"))
        path[strlen(path) - 1] = '\0';

    /* /sys/fs/cgroup/cpu is often a link to cpu,cpuacct. */
    AUTO_FREE char *real = realpath(typed, NULL);
    struct cgroup group = {.path = text_copy(path)};
    struct mount mount;

    for (char *rest = lines; next_mount(&rest, &mount);) {
        const char *inside = below(mount.point, real ? real : path);

        if (!inside)
            continue;
        cgroup_release(&group);
        group.controller = mount.controllers ? controller_among(mount.controllers) : text_copy("");
        group.path = text_format("%s%s", mount.root, inside);
    }
    return group;
}

void cgroup_release(struct cgroup *group)
{
    free(group->controller);
    free(group->path);
    *group = (struct cgroup){0};
}

/* Takes the next line of a membership, ID:CONTROLLERS:PATH, and returns its path. */
static char *next_path(char **lines, const char **controllers)
{
    for (char *line; (line = strsep(lines, "\n"));) {
        strsep(&line, ":");
        *controllers = strsep(&line, ":");
        if (line)
            return line;
    }
    return NULL;
}

bool cgroup_holds(const struct cgroup *group, const char *membership)
{
    AUTO_FREE char *copy = text_copy(membership);
    char *lines = copy;

    for (const char *controllers, *path; (path = next_path(&lines, &controllers));)
        if ((!group->controller || has_word(controllers, group->controller)) &&
            below(group->path, path))
            return true;
    return false;
}

/* `controller` is NULL for version 2. */
static char *folder_of(const char *controller, const char *path, const char *mounts)
{
    AUTO_FREE char *lines = text_copy(mounts);
    struct mount mount;

    for (char *rest = lines; next_mount(&rest, &mount);) {
        const char *inside = below(mount.root, text_equal(path, "/") ? "" : path);

        if (inside && (controller ? mount.controllers && has_word(mount.controllers, controller)
                                  : !mount.controllers))
            return text_format("%s%s", mount.point, inside);
    }
    return NULL;
}

char *cgroup_folder(const char *controller, const char *membership, const char *mounts)
{
    AUTO_FREE char *copy = text_copy(membership);
    const char *controllers, *unified = NULL;
    char *lines = copy;

    /* A controller that no version 1 hierarchy has taken belongs to version 2. */
    for (const char *path; (path = next_path(&lines, &controllers));) {
        if (has_word(controllers, controller))
            return folder_of(controller, path, mounts);
        if (!*controllers)
            unified = path;
    }
    return unified ? folder_of(NULL, unified, mounts) : NULL;
}

char *cgroup_main_path(const char *membership)
{
    AUTO_FREE char *copy = text_copy(membership);
    const char *controllers, *best = NULL;
    char *lines = copy;
    int best_rank = -1;

    for (const char *path; (path = next_path(&lines, &controllers));) {
        int rank = text_equal(path, "/")                     ? 0
                   : text_equal(controllers, "name=systemd") ? 3
                                                             : 1 + !*controllers;

        if (rank > best_rank) {
            best = path;
            best_rank = rank;
        }
    }
    return best ? text_copy(best) : NULL;
}

/* The first group that is no slice. A user's own systemd has units of its own beneath it. */
char *cgroup_unit(const char *path)
{
    AUTO_FREE char *copy = text_copy(path);
    const char *unit = NULL;

    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (!*name || text_equal(name, "..") || text_ends_with(name, ".slice"))
            continue;
        if (fnmatch("?*.@(service|scope|socket|mount|swap)", name, FNM_EXTMATCH) != 0 ||
            (unit && text_equal(name, "init.scope")))
            break;
        unit = name + (*name == '_'); /* systemd's escape, for names that the kernel might want */
        if (!text_starts_with(unit, "user@"))
            break;
    }
    return unit ? text_copy(unit) : NULL;
}

uint64_t cgroup_parse_throttled(const char *cpu_stat)
{
    static const struct {
        const char *key;
        uint64_t unit;
    } forms[] = {{"\nthrottled_usec ", MICROSECOND}, {"\nthrottled_time ", 1}};

    TABLE_EACH (form, forms) {
        const char *line = strstr(cpu_stat, form->key);

        if (line)
            return strtoull(line + strlen(form->key), NULL, 10) * form->unit;
    }
    return 0;
}

bool cgroup_read_throttled(const char *folder, uint64_t *nanoseconds)
{
    AUTO_FREE char *text = file_read_text(4 * KIB, "%s/cpu.stat", folder);

    *nanoseconds = text ? cgroup_parse_throttled(text) : 0;
    return text;
}

/* Unit names hold backslashes, as in system-getty\x2dstatic.slice. */
bool unit_is_in_path(const char *unit, const char *path)
{
    AUTO_FREE char *service = text_format("%s.service", unit);
    AUTO_FREE char *copy = text_copy(path);

    for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
        if (fnmatch(service, name, FNM_NOESCAPE) == 0 ||
            (strchr(unit, '.') && fnmatch(unit, name, FNM_NOESCAPE) == 0))
            return true;
    return false;
}

bool unit_holds(const char *unit, const char *membership)
{
    AUTO_FREE char *copy = text_copy(membership);
    const char *controllers;
    char *lines = copy;

    for (const char *path; (path = next_path(&lines, &controllers));)
        if (unit_is_in_path(unit, path))
            return true;
    return false;
}
