#include "agent/target/selection.h"

#include "common/file.h"
#include "common/log.h"
#include "common/map.h"
#include "common/task.h"
#include "common/text.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

bool selection_is_live(const struct selection *selection)
{
    return selection->all || selection->names.count || selection->units.count ||
           selection->cgroups.count;
}

bool selection_is_empty(const struct selection *selection)
{
    return !selection->pids.count && !selection->command && !selection_is_live(selection);
}

void selection_add_cgroup(struct selection *selection, const char *typed)
{
    AUTO_FREE char *mounts = file_read_text(16 * MIB, "/proc/self/mountinfo");

    ARRAY_PUSH(&selection->cgroups, cgroup_parse(typed, mounts ? mounts : ""));
}

static bool any_pattern_fits(const struct selection *selection, const char *name)
{
    ARRAY_EACH (pattern, &selection->names)
        if (text_equal(*pattern, name) || fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

bool selection_matches_name(const struct selection *selection, const char *name)
{
    return selection->all || any_pattern_fits(selection, name);
}

static bool path_fits(const struct selection *selection, const char *path)
{
    return *path &&
           (any_pattern_fits(selection, text_basename(path)) || any_pattern_fits(selection, path));
}

/* The kernel's name has 15 characters at most, and programs change it, so the file counts too. */
static bool matches_program(const struct selection *selection, pid_t pid)
{
    AUTO_FREE char *program = file_read_link("/proc/%d/exe", pid);
    AUTO_FREE char *arguments_path = text_format("/proc/%d/cmdline", pid);
    AUTO_CLOSE int arguments = open(arguments_path, O_RDONLY | O_CLOEXEC);
    char first_argument[PATH_MAX] = "";

    if (program && text_ends_with(program, " (deleted)"))
        *strrchr(program, ' ') = '\0';
    return (program && path_fits(selection, program)) ||
           (read(arguments, first_argument, sizeof(first_argument) - 1) > 0 &&
            path_fits(selection, first_argument));
}

static bool matches_group(const struct selection *selection, pid_t pid)
{
    AUTO_FREE char *membership = file_read_text(MIB, "/proc/%d/cgroup", pid);

    if (!membership)
        return false;
    ARRAY_EACH (group, &selection->cgroups)
        if (cgroup_holds(group, membership))
            return true;
    ARRAY_EACH (unit, &selection->units)
        if (unit_holds(*unit, membership))
            return true;
    return false;
}

static bool matches(const struct selection *selection, pid_t pid, const char *name)
{
    if (pid == getpid())
        return selection->all;
    return selection_matches_name(selection, name) ||
           (selection->names.count && matches_program(selection, pid)) ||
           ((selection->units.count || selection->cgroups.count) && matches_group(selection, pid));
}

bool selection_matches(const struct selection *selection, pid_t pid)
{
    struct task_status status;

    return selection_is_live(selection) && task_read_live_process(pid, &status) &&
           matches(selection, pid, status.name);
}

struct kinship {
    pid_t pid, parent;
};

void selection_find(const struct selection *selection, pid_list *found)
{
    AUTO(array) ARRAY(struct kinship) others = {0};
    AUTO(array) pid_list running = {0};
    AUTO(map) struct map chosen = {0}; /* a set: any value will do */

    ARRAY_EACH (pid, found)
        map_put(&chosen, *pid, found);
    task_list_processes(&running);
    ARRAY_EACH (pid, &running) {
        struct task_status status;

        if (map_get(&chosen, *pid) || !task_read_live_process(*pid, &status))
            continue;
        if (matches(selection, *pid, status.name)) {
            map_put(&chosen, *pid, found);
            ARRAY_PUSH(found, *pid);
        } else if (*pid != getpid()) {
            ARRAY_PUSH(&others, (struct kinship){*pid, status.parent});
        }
    }

    /* Parents mostly come before their children, so this seldom takes more than two rounds. */
    for (size_t before = 0; before != found->count;) {
        before = found->count;
        ARRAY_EACH (other, &others) {
            if (!map_get(&chosen, other->pid) && map_get(&chosen, other->parent)) {
                map_put(&chosen, other->pid, found);
                ARRAY_PUSH(found, other->pid);
            }
        }
    }
}

/* PIDs from the kernel are those of our own namespace, so /proc must show that one. */
static bool check_proc(struct error *error)
{
    AUTO_FREE char *self = file_read_link("/proc/self");

    if (self && strtol(self, NULL, 10) == getpid())
        return true;
    error_set(error, "/proc is not mounted, or belongs to another PID namespace");
    return error_remedy(error, "mount it: mount -t proc proc /proc, or unshare --mount-proc");
}

static bool has(const pid_list *pids, pid_t wanted)
{
    ARRAY_EACH (pid, pids)
        if (*pid == wanted)
            return true;
    return false;
}

bool selection_find_first(const struct selection *selection, pid_list *found, struct error *error)
{
    AUTO(buffer) struct buffer gone = {0};
    size_t gone_count = 0;

    if (!check_proc(error))
        return false;
    ARRAY_EACH (typed, &selection->pids) {
        pid_t pid = task_process_of(*typed);
        struct task_status status;

        if (!pid || !task_read_live_process(pid, &status))
            buffer_printf(&gone, "%s%d", gone_count++ ? ", " : "", *typed);
        else if (!has(found, pid))
            ARRAY_PUSH(found, pid);
    }
    if (found->count || selection_is_live(selection))
        selection_find(selection, found);
    if (!gone_count)
        return true;

    error_set(error, gone_count > 1 ? "no such processes: %s" : "no such process: %s",
              buffer_text(&gone));
    if (!found->count && !selection->command && !selection_is_live(selection))
        return error_remedy(error, "find the PID with ps or pgrep, or choose by --name");
    log_warning("%s; going on with the other targets", error->message);
    return true;
}

bool selection_explain_no_match(const struct selection *selection, struct error *error)
{
    AUTO(buffer) struct buffer asked = {0};

    ARRAY_EACH (name, &selection->names)
        buffer_printf(&asked, " --name '%s'", *name);
    ARRAY_EACH (unit, &selection->units)
        buffer_printf(&asked, " --unit '%s'", *unit);
    ARRAY_EACH (group, &selection->cgroups)
        buffer_printf(&asked, " --cgroup '%s'", group->path);
    error_set(error, "no running process matches%s", buffer_text(&asked));
    if (selection->names.count)
        return error_remedy(error, "a pattern must fit the whole name, as in 'redis*'; "
                                   "ps -e -o pid,comm lists the names");
    return error_remedy(error, "see what is running where: systemd-cgls, or cat /proc/PID/cgroup");
}
