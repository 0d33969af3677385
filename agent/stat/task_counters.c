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

struct family {
    const struct plan *plan;
    struct map *owners;
    struct member head;
    char name[PROCESS_NAME_SIZE];
    ARRAY(struct member) members; /* with the head, while it lasts */

    bool is_attached;
    ARRAY(struct open_counter) counters;
    struct reading closed[PLAN_LIMIT]; /* the sum of the counters that are no longer open */
    struct accounting accounting;
};

static bool member_status(const struct member *member, struct task_status *status)
{
    return task_read_status(member->pid, member->pid, status) && status->start == member->start;
}

struct family *family_new(pid_t pid, const struct plan *plan, struct map *owners)
{
    struct task_status status;

    if (!task_read_status(pid, pid, &status))
        return NULL;

    struct family *family = NEW(struct family);

    family->plan = plan;
    family->owners = owners;
    family->head = (struct member){pid, status.start};
    task_read_full_name(pid, status.name, family->name);
    ARRAY_PUSH(&family->members, family->head);
    map_put(owners, pid, family);
    return family;
}

static void add_open_counters(const struct family *family, struct reading *sums)
{
    for (size_t i = 0; i < family->counters.count; i++) {
        const struct open_counter *counter = &family->counters.items[i];
        struct reading reading, *sum = &sums[counter->event];

        if (read(counter->fd, &reading, sizeof(reading)) != sizeof(reading))
            continue;
        sum->value += reading.value;
        sum->running += reading.running;
        sum->enabled += counter->is_extra ? 0 : reading.enabled;
    }
}

/* Closing a counter also takes it from every task that inherited it. */
static void detach(struct family *family)
{
    add_open_counters(family, family->closed);
    ARRAY_EACH (counter, &family->counters)
        close(counter->fd);
    ARRAY_RELEASE(&family->counters);
    family->is_attached = false;
}

void family_free(struct family *family)
{
    if (!family)
        return;
    detach(family);
    ARRAY_EACH (member, &family->members)
        map_remove(family->owners, member->pid);
    ARRAY_RELEASE(&family->members);
    accounting_release(&family->accounting);
    free(family);
}

pid_t family_pid(const struct family *family)
{
    return family->head.pid;
}

void family_adopt(struct family *family, pid_t pid)
{
    struct task_status status;

    if (map_get(family->owners, pid) || pid == getpid() || !task_read_status(pid, pid, &status))
        return;
    ARRAY_PUSH(&family->members, (struct member){pid, status.start});
    map_put(family->owners, pid, family);
}

bool family_prune(struct family *family)
{
    bool is_running = false;
    size_t kept = 0;

    ARRAY_EACH (member, &family->members) {
        struct task_status status;

        if (!member_status(member, &status)) {
            map_remove(family->owners, member->pid);
            continue;
        }
        is_running |= !task_has_ended(&status);
        family->members.items[kept++] = *member;
    }
    family->members.count = kept;
    return is_running;
}

static void adopt_children(struct family *family, pid_t pid, pid_t tid)
{
    AUTO_FREE char *children = file_read_text(MIB, "/proc/%d/task/%d/children", pid, tid);
    char *at = children;

    for (long child; at && (child = strtol(at, &at, 10)) > 0;)
        family_adopt(family, (pid_t)child);
}

static int compare_pids(const void *one, const void *other)
{
    return COMPARE(*(const pid_t *)one, *(const pid_t *)other);
}

/* Brings the members up to date, and lists all their threads in order. */
static void survey(struct family *family, pid_list *threads)
{
    family_prune(family);
    for (size_t i = 0; i < family->members.count; i++) {
        pid_t pid = family->members.items[i].pid;
        size_t first = threads->count;

        task_list_threads(pid, threads);
        for (size_t thread = first; thread < threads->count; thread++)
            adopt_children(family, pid, threads->items[thread]);
    }
    ARRAY_SORT(threads, compare_pids);
}

static bool has_newcomer(struct family *family, const pid_list *known)
{
    AUTO(array) pid_list threads = {0};

    survey(family, &threads);
    ARRAY_EACH (tid, &threads)
        if (!known->count || !bsearch(tid, known->items, known->count, sizeof(*tid), compare_pids))
            return true;
    return false;
}

static int open_thread(struct family *family, pid_t tid, bool at_exec)
{
    for (size_t event = 0; event < family->plan->count; event++) {
        const struct planned_event *planned = &family->plan->events[event];

        for (size_t kind = 0; kind < planned->attr_count; kind++) {
            struct perf_event_attr attr = planned->attrs[kind];

            attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
            attr.inherit = true;
            attr.disabled = attr.enable_on_exec = at_exec;

            int fd = perf_open(&attr, tid, -1, -1);

            if (fd < 0)
                return errno;
            ARRAY_PUSH(&family->counters, (struct open_counter){fd, event, kind > 0});
        }
    }
    return 0;
}

/* A thread may have ended, and a descendant may have become another user's. */
static int open_threads(struct family *family, const pid_list *threads, bool at_exec)
{
    int refusal = 0;

    for (size_t i = 0; i < threads->count; i++) {
        int code = open_thread(family, threads->items[i], at_exec);

        if (is_denial(code))
            refusal = code;
        else if (code != 0 && code != ESRCH)
            return code;
    }
    return family->counters.count > 0 ? 0 : refusal;
}

/*
 * A task that appears while counters are being opened may or may not have inherited them, and the
 * kernel does not tell. Opening them on it could count it twice, so the whole attempt is made
 * again. Only if that keeps happening can such a task be missed.
 */
int family_attach(struct family *family, bool at_exec)
{
    for (int attempt = 1;; attempt++) {
        AUTO(array) pid_list threads = {0};

        survey(family, &threads);
        detach(family);

        int code = open_threads(family, &threads, at_exec);

        if (code != 0) {
            detach(family);
            return code;
        }
        family->is_attached = threads.count > 0;
        if (attempt == ATTACH_ATTEMPTS || !has_newcomer(family, &threads))
            return 0;
    }
}

bool family_is_attached(const struct family *family)
{
    return family->is_attached;
}

void family_poll(struct family *family)
{
    AUTO(array) pid_list threads = {0};
    AUTO(array) pid_list processes = {0};

    survey(family, &threads);
    ARRAY_EACH (member, &family->members)
        ARRAY_PUSH(&processes, member->pid);
    accounting_poll(&family->accounting, &processes);
}

struct accounting *family_accounting(struct family *family)
{
    return &family->accounting;
}

void family_read(struct family *family, struct tally_row *row)
{
    struct task_status status;
    bool exists = member_status(&family->head, &status);
    char name[PROCESS_NAME_SIZE];

    /* Exec changes the name. A zombie keeps only the start of a long one. */
    if (exists && (task_read_full_name(family->head.pid, status.name, name) ||
                   !text_starts_with(family->name, status.name)))
        memcpy(family->name, name, strlen(name) + 1);
    row->pid = family->head.pid;
    row->has_ended = !exists || task_has_ended(&status);
    memcpy(row->name, family->name, sizeof(row->name));
    memcpy(row->readings, family->closed, sizeof(row->readings));
    add_open_counters(family, row->readings);
    for (size_t i = 0; i < family->plan->count; i++)
        if (family->plan->events[i].source == SOURCE_PROC)
            row->readings[i].value = family->accounting.totals[family->plan->events[i].measure];
}
