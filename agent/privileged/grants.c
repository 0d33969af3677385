#include "agent/privileged/grants.h"

#include "common/clock.h"
#include "common/process/child.h"
#include "common/task.h"
#include "common/text.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#define ANCESTOR_LIMIT 256
#define ORIGIN_LIMIT 4096

static bool is_granted(const struct grants *grants, pid_t pid, const struct task_status *status)
{
    return (uintptr_t)map_get(&grants->starts, pid) == status->start + 1;
}

static char *origin_of(pid_t pid, uid_t user)
{
    AUTO_FREE char *membership = cgroup_read_membership(pid, pid);

    return text_format("%u %s", user, membership ?: "");
}

static void list_live(struct grants *grants, pid_list *live)
{
    AUTO(array) pid_list all = {0};
    struct task_status status;

    MAP_EACH (entry, &grants->starts)
        ARRAY_PUSH(&all, (pid_t)entry->key);
    ARRAY_EACH (pid, &all) {
        bool exists = task_read_status(*pid, *pid, &status);

        if (exists ? !is_granted(grants, *pid, &status) : errno != ETIMEDOUT)
            map_remove(&grants->starts, *pid);
        else if (exists && (!task_has_ended(&status) || status.thread_count > 1))
            ARRAY_PUSH(live, *pid);
    }
    grants->count_at_sweep = grants->starts.count;
}

static void grant(struct grants *grants, pid_t pid)
{
    AUTO(array) pid_list live = {0};
    struct task_status status;
    uid_t user;

    if (grants->selection->all || !task_read_status(pid, pid, &status) ||
        is_granted(grants, pid, &status))
        return;
    if (grants->starts.count > 2 * grants->count_at_sweep + 1000)
        list_live(grants, &live);
    map_put(&grants->starts, pid, (void *)(uintptr_t)(status.start + 1));

    AUTO_FREE char *origin = task_read_user(pid, &user) ? origin_of(pid, user) : NULL;

    if (origin && grants->origins.count < ORIGIN_LIMIT)
        intern_add_text(&grants->origins, origin);
    while (status.parent && !map_get(&grants->ancestors, status.parent) &&
           !map_get(&grants->starts, status.parent) && grants->ancestors.count < ORIGIN_LIMIT) {
        map_put(&grants->ancestors, status.parent, grants);
        if (!task_read_status(status.parent, status.parent, &status))
            break;
    }
}

bool grants_find_first(struct grants *grants, pid_t command, pid_list *found, struct error *error)
{
    grants->began = clock_read(CLOCK_BOOTTIME) / START_UNIT;
    if (!selection_find_first(grants->selection, found, error))
        return false;
    ARRAY_EACH (pid, found)
        grant(grants, *pid);
    if (command)
        grant(grants, command);
    return true;
}

void grants_find(struct grants *grants, pid_list *found)
{
    list_live(grants, found);

    size_t known = found->count;

    selection_find(grants->selection, found);
    for (size_t i = known; i < found->count; i++)
        grant(grants, found->items[i]);
}

/* A script's name, for one, is gone as soon as env has started its interpreter. */
static bool was_named(const struct grants *grants, pid_t pid, const struct task_status *status)
{
    int64_t time;

    return grants->named_at_exec >= 0 &&
           bpf_map_lookup_elem(grants->named_at_exec, &pid, &time) == 0 &&
           (uint64_t)(time + task_monotonic_offset() + clock_read(CLOCK_BOOTTIME) -
                      clock_monotonic()) /
                       START_UNIT +
                   1 >=
               status->start;
}

static bool has_origin(const struct grants *grants, pid_t pid, uid_t user)
{
    AUTO_FREE char *origin = origin_of(pid, user);

    return intern_find(&grants->origins, origin, strlen(origin)) != INTERN_NONE;
}

/*
 * Once its parent has gone, nothing says whose child a daemon was. But it is new, has been adopted
 * from another session by a target's ancestor, and has a target's cgroup and user, unless that
 * target was root.
 */
static bool may_be_orphan(const struct grants *grants, pid_t pid, const struct task_status *status)
{
    uid_t user;

    return status->start >= grants->began && map_get(&grants->ancestors, status->parent) &&
           (status->parent == 1 || getsid(pid) != getsid(status->parent)) &&
           task_read_user(pid, &user) &&
           (has_origin(grants, pid, user) || has_origin(grants, pid, 0));
}

static bool descends_from_target(const struct grants *grants, pid_t pid)
{
    struct task_status status;

    for (int step = 0; step < ANCESTOR_LIMIT && task_read_status(pid, pid, &status) &&
                       !child_is_ours(pid, status.name);
         step++, pid = status.parent)
        if (is_granted(grants, pid, &status) || was_named(grants, pid, &status) ||
            selection_matches(grants->selection, pid) || may_be_orphan(grants, pid, &status))
            return true;
    return false;
}

bool grants_allow(struct grants *grants, pid_t id)
{
    struct task_status status;

    if (id > 0 && (grants->selection->all ||
                   (task_read_status(id, id, &status) && is_granted(grants, id, &status))))
        return true;

    pid_t pid = id > 0 ? task_process_of(id) : 0;

    if (!pid || !descends_from_target(grants, pid)) {
        errno = ESRCH;
        return false;
    }
    grant(grants, pid);
    return true;
}
