#include "agent/stat/task_counters.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define ATTACH_ATTEMPTS 4

struct member {
    pid_t pid;
    uint64_t start; /* tells it from a later process with the same PID */
};

struct open_counter {
    int fd;
    uint16_t event;
    bool is_extra; /* on a further kind of core, where it is enabled for the same time again */
};

struct task_counters {
    const struct selection *selection;
    const struct counter_plan *plan;
    struct map *owners;
    struct member head;
    char name[PROCESS_NAME_SIZE];
    ARRAY(struct member) members; /* with the head, while it lasts */

    bool is_attached;
    ARRAY(struct open_counter) counters;
    struct event_count *closed; /* the sum of the counters that are no longer open */
    struct accounting accounting;
};

static bool member_status(const struct member *member, struct task_status *status)
{
    return task_read_status(member->pid, member->pid, status) && status->start == member->start;
}

struct task_counters *task_counters_new(pid_t pid, const struct counter_plan *plan,
                                        const struct selection *selection, struct map *owners)
{
    struct task_status status;

    if (!task_read_status(pid, pid, &status))
        return NULL;

    struct task_counters *counters = NEW(struct task_counters);

    counters->selection = selection;
    counters->plan = plan;
    counters->closed = allocate(plan->count, sizeof(*counters->closed));
    counters->owners = owners;
    counters->head = (struct member){pid, status.start};
    task_read_full_name(pid, status.name, counters->name);
    ARRAY_PUSH(&counters->members, counters->head);
    map_put(owners, pid, counters);
    return counters;
}

static void add_open_counters(const struct task_counters *counters, struct event_count *sums)
{
    for (size_t i = 0; i < counters->counters.count; i++) {
        const struct open_counter *counter = &counters->counters.items[i];
        struct event_count reading, *sum = &sums[counter->event];

        if (read(counter->fd, &reading, sizeof(reading)) != sizeof(reading))
            continue;
        sum->value += reading.value;
        sum->running += reading.running;
        sum->enabled += counter->is_extra ? 0 : reading.enabled;
    }
}

/* Closing a counter also takes it from every task that inherited it. */
static void detach(struct task_counters *counters)
{
    add_open_counters(counters, counters->closed);
    ARRAY_EACH (counter, &counters->counters)
        close(counter->fd);
    ARRAY_RELEASE(&counters->counters);
    counters->is_attached = false;
}

void task_counters_free(struct task_counters *counters)
{
    if (!counters)
        return;
    detach(counters);
    ARRAY_EACH (member, &counters->members)
        map_remove(counters->owners, member->pid);
    ARRAY_RELEASE(&counters->members);
    accounting_release(&counters->accounting);
    free(counters->closed);
    free(counters);
}

pid_t task_counters_pid(const struct task_counters *counters)
{
    return counters->head.pid;
}

void task_counters_adopt(struct task_counters *counters, pid_t pid)
{
    struct task_status status;

    if (map_get(counters->owners, pid) || pid == getpid() || !task_read_status(pid, pid, &status))
        return;
    ARRAY_PUSH(&counters->members, (struct member){pid, status.start});
    map_put(counters->owners, pid, counters);
}

bool task_counters_prune(struct task_counters *counters)
{
    bool is_running = false;
    size_t kept = 0;

    ARRAY_EACH (member, &counters->members) {
        struct task_status status;

        if (!member_status(member, &status)) {
            map_remove(counters->owners, member->pid);
            continue;
        }
        is_running |= !task_has_ended(&status);
        counters->members.items[kept++] = *member;
    }
    counters->members.count = kept;
    return is_running;
}

static void adopt_children(struct task_counters *counters, pid_t pid, pid_t tid)
{
    AUTO_FREE char *children = file_read_text(MIB, "/proc/%d/task/%d/children", pid, tid);
    char *at = children;

    for (long child; at && (child = strtol(at, &at, 10)) > 0;)
        task_counters_adopt(counters, (pid_t)child);
}

static int compare_pids(const void *one, const void *other)
{
    return COMPARE(*(const pid_t *)one, *(const pid_t *)other);
}

static bool is_limited(const struct task_counters *counters)
{
    return selection_limits(counters->selection, counters->head.pid);
}

static void list_chosen_threads(const struct task_counters *counters, pid_list *threads)
{
    struct task_status status;

    ARRAY_EACH (tid, &counters->selection->tids)
        if (task_read_status(counters->head.pid, *tid, &status))
            ARRAY_PUSH(threads, *tid);
}

/* Brings the members up to date, and lists all their threads in order. */
static void scan(struct task_counters *counters, pid_list *threads)
{
    task_counters_prune(counters);
    if (is_limited(counters))
        list_chosen_threads(counters, threads);
    for (size_t i = 0; i < counters->members.count && !is_limited(counters); i++) {
        pid_t pid = counters->members.items[i].pid;
        size_t first = threads->count;

        task_list_threads(pid, threads);
        for (size_t thread = first; thread < threads->count; thread++)
            adopt_children(counters, pid, threads->items[thread]);
    }
    ARRAY_SORT(threads, compare_pids);
}

static bool has_new_task(struct task_counters *counters, const pid_list *known)
{
    AUTO(array) pid_list threads = {0};

    scan(counters, &threads);
    ARRAY_EACH (tid, &threads)
        if (!known->count || !bsearch(tid, known->items, known->count, sizeof(*tid), compare_pids))
            return true;
    return false;
}

static int open_thread(struct task_counters *counters, pid_t tid, bool at_exec)
{
    for (size_t event = 0; event < counters->plan->count; event++) {
        const struct planned_event *planned = &counters->plan->events[event];

        for (size_t kind = 0; kind < planned->attr_count; kind++) {
            struct perf_event_attr attr = planned->attrs[kind];

            attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
            attr.inherit = !is_limited(counters);
            attr.disabled = attr.enable_on_exec = at_exec;

            int fd = perf_open(&attr, tid, -1, -1);

            if (fd < 0)
                return errno;
            ARRAY_PUSH(&counters->counters, (struct open_counter){fd, event, kind > 0});
        }
    }
    return 0;
}

/* A thread may have ended, and a descendant may have become another user's. */
static int open_threads(struct task_counters *counters, const pid_list *threads, bool at_exec)
{
    int refusal = 0;

    for (size_t i = 0; i < threads->count; i++) {
        int code = open_thread(counters, threads->items[i], at_exec);

        if (is_denial(code))
            refusal = code;
        else if (code != 0 && code != ESRCH)
            return code;
    }
    return counters->counters.count > 0 ? 0 : refusal;
}

/*
 * A task that appears while counters are being opened may or may not have inherited them, and the
 * kernel does not tell. Opening them on it could count it twice, so the whole attempt is made
 * again. Only if that keeps happening can such a task be missed.
 */
int task_counters_attach(struct task_counters *counters, bool at_exec)
{
    for (int attempt = 1;; attempt++) {
        AUTO(array) pid_list threads = {0};

        scan(counters, &threads);
        detach(counters);

        int code = open_threads(counters, &threads, at_exec);

        if (code != 0) {
            detach(counters);
            return code;
        }
        counters->is_attached = threads.count > 0;
        if (attempt == ATTACH_ATTEMPTS || !has_new_task(counters, &threads))
            return 0;
    }
}

bool task_counters_is_attached(const struct task_counters *counters)
{
    return counters->is_attached;
}

void task_counters_poll(struct task_counters *counters, bool counts_switches)
{
    AUTO(array) pid_list threads = {0};
    AUTO(array) pid_list processes = {0};

    scan(counters, &threads);
    if (is_limited(counters)) {
        accounting_poll_threads(&counters->accounting, counters->head.pid, &threads);
        return;
    }
    ARRAY_EACH (member, &counters->members)
        ARRAY_PUSH(&processes, member->pid);
    accounting_poll(&counters->accounting, &processes, counts_switches);
}

struct accounting *task_counters_accounting(struct task_counters *counters)
{
    return &counters->accounting;
}

void task_counters_read(struct task_counters *counters, struct counts_row *row)
{
    struct task_status status;
    bool exists = member_status(&counters->head, &status);
    char name[PROCESS_NAME_SIZE];

    /* Exec changes the name. A zombie keeps only the start of a long one. */
    if (exists && (task_read_full_name(counters->head.pid, status.name, name) ||
                   !text_starts_with(counters->name, status.name)))
        memcpy(counters->name, name, strlen(name) + 1);
    row->pid = counters->head.pid;
    row->has_ended = !exists || task_has_ended(&status);
    memcpy(row->name, counters->name, sizeof(row->name));
    memcpy(row->readings, counters->closed, counters->plan->count * sizeof(*row->readings));
    add_open_counters(counters, row->readings);
    for (size_t i = 0; i < counters->plan->count; i++)
        if (counters->plan->events[i].source == SOURCE_PROC)
            row->readings[i].value = counters->accounting.totals[counters->plan->events[i].measure];
}
