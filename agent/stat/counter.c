#include "agent/stat/counter.h"

#include "agent/stat/task_counters.h"
#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/log.h"
#include "probe/assessment.h"

#include <errno.h>

#define TASK_COUNTERS_LIMIT 16384
#define REFUSALS_SHOWN 5
#define ANCESTOR_LIMIT 256
#define UNCOUNTED_TIME_ALLOWED (50 * MILLISECOND)

typedef ARRAY(struct task_counters *) task_counters_list;

struct counter {
    const struct counter_plan *plan;
    const struct selection *selection;
    struct selection unmatched;
    task_counters_list counted; /* the command's is first */
    task_counters_list refused; /* kept, so that each is tried once */
    struct map owners;
    size_t turned_away;
    struct rusage reaped_at_start;
};

static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool explain(const struct counter *counter, pid_t pid, int code, struct error *error)
{
    struct rlimit limit = {0};

    if (code != EMFILE)
        return explain_refusal(pid, SAMPLER_TIMER, code, error);
    getrlimit(RLIMIT_NOFILE, &limit);
    error_set(error,
              "cannot count %d: each thread takes %zu descriptors, and the limit on open "
              "files (RLIMIT_NOFILE) is %llu",
              pid, counter_plan_descriptors(counter->plan), (unsigned long long)limit.rlim_cur);
    error->code = code;
    return error_remedy(error,
                        "raise the hard limit with `ulimit -Hn`, or count fewer events with -e");
}

/* Lists the process tree as counted or as refused. */
static bool admit(struct counter *counter, struct task_counters *counters, bool at_exec,
                  struct error *error)
{
    int code = task_counters_attach(counters, at_exec);

    if (code != 0) {
        ARRAY_PUSH(&counter->refused, counters);
        return explain(counter, task_counters_pid(counters), code, error);
    }
    ARRAY_PUSH(&counter->counted, counters);
    return true;
}

/* All are made before any is attached, or a parent would adopt children that get their own rows. */
static void make_task_counters(struct counter *counter, const pid_list *pids,
                               task_counters_list *made)
{
    for (size_t i = 0; i < pids->count; i++) {
        if (map_get(&counter->owners, pids->items[i]))
            continue;
        if (counter->counted.count + counter->refused.count + made->count >= TASK_COUNTERS_LIMIT) {
            if (counter->turned_away++ == 0)
                log_warning("more than %d processes match; the rest are not counted",
                            TASK_COUNTERS_LIMIT);
            continue;
        }

        struct task_counters *counters =
            task_counters_new(pids->items[i], counter->plan, counter->selection, &counter->owners);

        if (counters)
            ARRAY_PUSH(made, counters);
    }
}

/* A refusal that leaves nothing to count is the error, and so is running out of descriptors. */
static bool admit_all(struct counter *counter, const pid_list *pids, struct error *error)
{
    AUTO(array) task_counters_list made = {0};
    size_t refused_before = counter->refused.count;
    bool can_go_on = true;

    make_task_counters(counter, pids, &made);
    ARRAY_EACH (counters, &made) {
        bool is_last = counters == &made.items[made.count - 1];

        if (!can_go_on)
            ARRAY_PUSH(&counter->refused, *counters);
        else if (admit(counter, *counters, false, error))
            continue;
        else if (error->code == EMFILE || (is_last && counter->counted.count == 0))
            can_go_on = false;
        else if (counter->refused.count <= REFUSALS_SHOWN)
            log_retry(error);
    }
    if (can_go_on && counter->refused.count > MAX(refused_before, REFUSALS_SHOWN))
        log_warning("%zu processes in all cannot be counted", counter->refused.count);
    return can_go_on;
}

static bool admit_command(struct counter *counter, pid_t pid, struct error *error)
{
    struct task_counters *counters =
        task_counters_new(pid, counter->plan, counter->selection, &counter->owners);

    if (!counters)
        return error_set(error, "cannot find the command's process %d in /proc", pid);
    getrusage(RUSAGE_CHILDREN, &counter->reaped_at_start);
    return admit(counter, counters, true, error);
}

static bool admit_running(struct counter *counter, struct error *error)
{
    AUTO(array) pid_list found = {0};

    if (!selection_has_running(counter->selection))
        return true;
    if (!selection_find_first(counter->selection, &found, error) ||
        !admit_all(counter, &found, error))
        return false;
    if (counter->counted.count == 0 && !selection_is_live(counter->selection))
        return error_set(error, "every target ended before it could be counted");
    counter->unmatched = selection_unmatched(counter->selection, &found);
    selection_warn_of_unmatched(&counter->unmatched);
    return true;
}

struct counter *counter_new(const struct counter_plan *plan, const struct selection *selection,
                            pid_t command, struct error *error)
{
    AUTO(counter) struct counter *counter = NEW(struct counter);

    counter->plan = plan;
    counter->selection = selection;
    raise_descriptor_limit();
    if ((command && !admit_command(counter, command, error)) || !admit_running(counter, error))
        return NULL;
    return TAKE(counter);
}

void counter_free(struct counter *counter)
{
    if (!counter)
        return;
    ARRAY_EACH (counters, &counter->counted)
        task_counters_free(*counters);
    ARRAY_EACH (counters, &counter->refused)
        task_counters_free(*counters);
    ARRAY_RELEASE(&counter->counted);
    ARRAY_RELEASE(&counter->refused);
    map_release(&counter->owners);
    selection_release_unmatched(&counter->unmatched);
    free(counter);
}

/* The process tree whose counters a running process has inherited, or NULL. */
static struct task_counters *find_ancestor(const struct counter *counter, pid_t pid)
{
    struct task_status status;

    for (int depth = 0; depth < ANCESTOR_LIMIT && task_read_status(pid, pid, &status); depth++) {
        struct task_counters *counters = map_get(&counter->owners, status.parent);

        if (counters)
            return task_counters_is_attached(counters) ? counters : NULL;
        pid = status.parent;
    }
    return NULL;
}

static void find_new_processes(struct counter *counter, pid_list *new_processes)
{
    AUTO(array) pid_list found = {0};

    ARRAY_EACH (counters, &counter->counted)
        task_counters_prune(*counters);
    ARRAY_EACH (counters, &counter->refused)
        task_counters_prune(*counters);
    selection_find(counter->selection, &found);
    ARRAY_EACH (pid, &found) {
        selection_remove_matched(&counter->unmatched, *pid, NULL);
        if (map_get(&counter->owners, *pid))
            continue;

        struct task_counters *counters = find_ancestor(counter, *pid);

        if (counters)
            task_counters_adopt(counters, *pid);
        else if (counter->turned_away == 0)
            ARRAY_PUSH(new_processes, *pid);
    }
}

/*
 * A process that matches and descends from no counted one may still be an orphan that carries
 * inherited counters. Opening every tree's anew takes those from it before it gets its own.
 */
static void attach_new_processes(struct counter *counter)
{
    AUTO(array) pid_list new_processes = {0};
    struct error error;

    find_new_processes(counter, &new_processes);
    if (new_processes.count == 0)
        return;
    ARRAY_EACH (counters, &counter->counted) {
        int code =
            task_counters_is_attached(*counters) ? task_counters_attach(*counters, false) : 0;

        if (code != 0 && !explain(counter, task_counters_pid(*counters), code, &error))
            log_retry(&error);
    }
    if (!admit_all(counter, &new_processes, &error))
        log_retry(&error);
}

static void poll_accounting(struct counter *counter)
{
    ARRAY_EACH (counters, &counter->counted)
        task_counters_poll(*counters, counter_plan_uses(counter->plan, SOURCE_PROC));
}

void counter_refresh(struct counter *counter)
{
    /* With `all`, every new process inherits from one that is counted. */
    if (selection_is_live(counter->selection) && !counter->selection->all)
        attach_new_processes(counter);
    poll_accounting(counter);
}

bool counter_is_finished(struct counter *counter)
{
    if (selection_is_live(counter->selection))
        return false;
    ARRAY_EACH (counters, &counter->counted)
        if (task_counters_prune(*counters))
            return false;
    return true;
}

void counter_warn_of_unmatched(const struct counter *counter)
{
    AUTO_FREE char *text = selection_describe_unmatched(&counter->unmatched);

    if (text)
        log_warning("%s", text);
}

/* Its counters are enabled for as long as any of its tasks runs, unless they were taken off it. */
static void warn_if_uncounted(const struct counter *counter, struct task_counters *counters,
                              const struct counts_row *row)
{
    uint64_t ran = task_counters_accounting(counters)->totals[MEASURE_CPU_TIME], counted = 0;
    bool has_counter = false;

    for (size_t i = 0; i < counter->plan->count; i++) {
        has_counter |= counter->plan->events[i].attr_count > 0;
        counted = MAX(counted, row->readings[i].enabled);
    }
    if (has_counter && ran > counted + counted / 4 + UNCOUNTED_TIME_ALLOWED)
        log_warning("only %s of the %s that %s (%d) ran was counted: the kernel takes the "
                    "counters off a process that starts a set-user-ID or set-group-ID program",
                    format_duration(counted).text, format_duration(ran).text, row->name, row->pid);
}

void counter_warn_of_uncounted(const struct counter *counter, const struct counts *counts)
{
    for (size_t i = 0; i < counts->rows.count; i++)
        warn_if_uncounted(counter, counter->counted.items[i], &counts->rows.items[i]);
}

/* The command may have ended before /proc was asked for the rest of its name. */
static void complete_command_name(const struct counter *counter, struct counts *counts)
{
    struct counts_row *row = counts->rows.items;

    if (counter->selection->command && task_name_may_be_cut(row->name))
        task_complete_name(row->name, counter->selection->command[0], row->name);
}

void counter_read(struct counter *counter, struct counts *counts)
{
    poll_accounting(counter);
    counts->time = clock_monotonic();
    counts->rows.count = 0;
    ARRAY_RESERVE(&counts->rows, counter->counted.count);
    ARRAY_RESERVE(&counts->readings, counter->counted.count * counter->plan->count);
    ARRAY_EACH (counters, &counter->counted) {
        struct counts_row *row = &counts->rows.items[counts->rows.count];

        row->readings = counts->readings.items + counts->rows.count++ * counter->plan->count;
        task_counters_read(*counters, row);
    }
    complete_command_name(counter, counts);
}

void counter_settle(struct counter *counter, struct counts *counts)
{
    struct task_counters *command = counter->counted.items[0];
    struct rusage reaped;

    getrusage(RUSAGE_CHILDREN, &reaped);
    accounting_settle(task_counters_accounting(command), &counter->reaped_at_start, &reaped);
    task_counters_read(command, &counts->rows.items[0]);
    complete_command_name(counter, counts);
}
