#include "agent/target/selection.h"

#include "common/file.h"
#include "common/log.h"
#include "common/map.h"
#include "common/process/child.h"
#include "common/task.h"
#include "common/text.h"

#include <unistd.h>

static bool has(const pid_list *pids, pid_t wanted)
{
    ARRAY_EACH (pid, pids)
        if (*pid == wanted)
            return true;
    return false;
}

bool selection_is_live(const struct selection *selection)
{
    return selection->all || selection->matchers.count;
}

bool selection_has_running(const struct selection *selection)
{
    return selection->pids.count || selection->tids.count || selection_is_live(selection);
}

bool selection_is_empty(const struct selection *selection)
{
    return !selection->command && !selection_has_running(selection);
}

bool selection_needs_searches(const struct selection *selection)
{
    ARRAY_EACH (matcher, &selection->matchers)
        if (matcher->kind != MATCH_NAME)
            return true;
    return false;
}

void selection_add_thread(struct selection *selection, pid_t tid)
{
    ARRAY_PUSH(&selection->tids, tid);
    ARRAY_PUSH(&selection->thread_owners, task_process_of(tid));
}

void selection_release(struct selection *selection)
{
    ARRAY_EACH (matcher, &selection->matchers)
        matcher_release(matcher);
    ARRAY_RELEASE(&selection->matchers);
    ARRAY_RELEASE(&selection->pids);
    ARRAY_RELEASE(&selection->tids);
    ARRAY_RELEASE(&selection->thread_owners);
}

bool selection_limits(const struct selection *selection, pid_t pid)
{
    return has(&selection->thread_owners, pid) && !has(&selection->pids, pid) && !selection->all;
}

bool selection_wants_thread(const struct selection *selection, pid_t pid, pid_t tid)
{
    return !selection_limits(selection, pid) || has(&selection->tids, tid);
}

bool selection_matches_name(const struct selection *selection, const char *name)
{
    ARRAY_EACH (matcher, &selection->matchers)
        if (matcher_fits_name(matcher, name))
            return true;
    return selection->all;
}

static bool matches(const struct selection *selection, pid_t pid, const char *name)
{
    if (selection->all || child_is_ours(pid, name))
        return selection->all;
    ARRAY_EACH (matcher, &selection->matchers)
        if (matcher_fits(matcher, pid, name))
            return true;
    return false;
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
            if (!map_get(&chosen, other->pid) && map_get(&chosen, other->parent) &&
                !selection_limits(selection, other->parent)) {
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

static void add_typed(pid_t typed, pid_list *found, struct buffer *gone, size_t *gone_count)
{
    pid_t pid = task_process_of(typed);
    struct task_status status;

    if (!pid || !task_read_live_process(pid, &status))
        buffer_printf(gone, "%s%d", (*gone_count)++ ? ", " : "", typed);
    else if (!has(found, pid))
        ARRAY_PUSH(found, pid);
}

bool selection_find_first(const struct selection *selection, pid_list *found, struct error *error)
{
    AUTO(buffer) struct buffer gone = {0};
    size_t gone_count = 0;

    if (!check_proc(error))
        return false;
    ARRAY_EACH (pid, &selection->pids)
        add_typed(*pid, found, &gone, &gone_count);
    ARRAY_EACH (tid, &selection->tids)
        add_typed(*tid, found, &gone, &gone_count);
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
    ARRAY_EACH (matcher, &selection->matchers)
        ARRAY_PUSH(&unmatched.matchers, *matcher);
    ARRAY_EACH (pid, found)
        selection_remove_matched(&unmatched, *pid, NULL);
    return unmatched;
}

void selection_release_unmatched(struct selection *unmatched)
{
    ARRAY_RELEASE(&unmatched->matchers);
}

void selection_remove_matched(struct selection *unmatched, pid_t pid, const char *name)
{
    struct task_status status;
    size_t kept = 0;

    if (!selection_is_live(unmatched) || (!name && !task_read_live_process(pid, &status)))
        return;
    ARRAY_EACH (matcher, &unmatched->matchers)
        if (!matches(&(struct selection){.matchers = {matcher, 1, 1}}, pid, name ?: status.name))
            unmatched->matchers.items[kept++] = *matcher;
    unmatched->matchers.count = kept;
}

static char *as_options(const struct selection *selection)
{
    struct buffer asked = {0};

    ARRAY_EACH (matcher, &selection->matchers)
        buffer_printf(&asked, " --%s '%s'", matcher_option(matcher->kind),
                      matcher->cgroup.path ?: matcher->text);
    return buffer_text(&asked);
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
    return selection->matchers.count &&
           error_remedy(error, "%s", matcher_remedy(selection->matchers.items->kind));
}
