#include "agent/target/selection.h"

#include "common/file.h"
#include "common/log.h"
#include "common/map.h"
#include "common/process/child.h"
#include "common/task.h"
#include "common/text.h"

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
    AUTO_FREE char *mounts = cgroup_read_mounts();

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
static bool matches_program(const struct selection *selection, pid_t pid, const char *comm)
{
    AUTO_FREE char *program = task_read_executable(pid);
    char arguments[PATH_MAX], name[PROCESS_NAME_SIZE];

    task_read_arguments(pid, arguments, sizeof(arguments));
    task_read_full_name(pid, comm, name);
    return (program && path_fits(selection, program)) || path_fits(selection, arguments) ||
           any_pattern_fits(selection, name);
}

static bool matches_group(const struct selection *selection, pid_t pid)
{
    AUTO_FREE char *membership = cgroup_read_membership(pid, pid);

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
    if (child_is_ours(pid, name))
        return selection->all;
    return selection_matches_name(selection, name) ||
           (selection->names.count && matches_program(selection, pid, name)) ||
           ((selection->units.count || selection->cgroups.count) && matches_group(selection, pid));
}

bool selection_matches(const struct selection *selection, pid_t pid)
{
    struct task_status status;

    return selection_is_live(selection) && task_read_live_process(pid, &status) &&
           matches(selection, pid, status.name);
}

struct ancestry {
    pid_t pid, parent;
};

void selection_find(const struct selection *selection, pid_list *found)
{
    AUTO(array) ARRAY(struct ancestry) others = {0};
    AUTO(array) pid_list running = {0};
    AUTO(array) pid_list of_kernel = {0};
    AUTO(map) struct map chosen = {0}; /* a set: any value will do */
    AUTO(map) struct map passed_over = {0};

    ARRAY_EACH (pid, found)
        map_put(&chosen, *pid, found);
    /* Most of a machine's processes are these, and none descends from a program. */
    if (!selection_is_live(selection) && !map_get(&chosen, KTHREADD))
        task_list_kernel_threads(&of_kernel);
    ARRAY_EACH (pid, &of_kernel)
        map_put(&passed_over, *pid, found);
    task_list_processes(&running);
    ARRAY_EACH (pid, &running) {
        struct task_status status;

        if (map_get(&chosen, *pid) || map_get(&passed_over, *pid) ||
            !task_read_live_process(*pid, &status))
            continue;
        if (matches(selection, *pid, status.name)) {
            map_put(&chosen, *pid, found);
            ARRAY_PUSH(found, *pid);
        } else if (*pid != child_main_pid()) {
            ARRAY_PUSH(&others, (struct ancestry){*pid, status.parent});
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

struct selection selection_unmatched(const struct selection *selection, const pid_list *found)
{
    struct selection unmatched = {0};

    if (selection->all)
        return unmatched;
    ARRAY_EACH (name, &selection->names)
        ARRAY_PUSH(&unmatched.names, *name);
    ARRAY_EACH (unit, &selection->units)
        ARRAY_PUSH(&unmatched.units, *unit);
    ARRAY_EACH (group, &selection->cgroups)
        ARRAY_PUSH(&unmatched.cgroups, *group);
    ARRAY_EACH (pid, found)
        selection_remove_matched(&unmatched, *pid, NULL);
    return unmatched;
}

void selection_release_unmatched(struct selection *unmatched)
{
    ARRAY_RELEASE(&unmatched->names);
    ARRAY_RELEASE(&unmatched->units);
    ARRAY_RELEASE(&unmatched->cgroups);
}

/* Tries each item of one list as a selection of its own, and keeps those that do not match. */
#define KEEP_UNMATCHED(whole, list, pid, name)                                  \
    do {                                                                        \
        size_t kept = 0;                                                        \
        ARRAY_EACH (item, &(whole)->list)                                       \
            if (!matches(&(struct selection){.list = {item, 1, 1}}, pid, name)) \
                (whole)->list.items[kept++] = *item;                            \
        (whole)->list.count = kept;                                             \
    } while (0)

void selection_remove_matched(struct selection *unmatched, pid_t pid, const char *name)
{
    struct task_status status;

    if (!selection_is_live(unmatched) || (!name && !task_read_live_process(pid, &status)))
        return;
    name = name ?: status.name;
    KEEP_UNMATCHED(unmatched, names, pid, name);
    KEEP_UNMATCHED(unmatched, units, pid, name);
    KEEP_UNMATCHED(unmatched, cgroups, pid, name);
}

static char *as_options(const struct selection *selection)
{
    AUTO(buffer) struct buffer asked = {0};

    ARRAY_EACH (name, &selection->names)
        buffer_printf(&asked, " --name '%s'", *name);
    ARRAY_EACH (unit, &selection->units)
        buffer_printf(&asked, " --unit '%s'", *unit);
    ARRAY_EACH (group, &selection->cgroups)
        buffer_printf(&asked, " --cgroup '%s'", group->path);
    return text_copy(buffer_text(&asked));
}

void selection_warn_of_unmatched(const struct selection *unmatched)
{
    AUTO_FREE char *asked = as_options(unmatched);

    if (*asked)
        log_warning("no running process matches%s; going on, in case one starts", asked);
}

char *selection_describe_unmatched(const struct selection *unmatched)
{
    AUTO_FREE char *asked = as_options(unmatched);

    return *asked ? text_format("no process was found for%s", asked) : NULL;
}

bool selection_explain_no_match(const struct selection *selection, struct error *error)
{
    AUTO_FREE char *asked = as_options(selection);

    error_set(error, "no running process matches%s", asked);
    if (selection->names.count)
        return error_remedy(error, "a pattern must fit the whole name, as in 'redis*'; "
                                   "ps -e -o pid,comm lists the names");
    return error_remedy(error, "see what is running where: systemd-cgls, or cat /proc/PID/cgroup");
}
