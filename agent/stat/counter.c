#include "agent/stat/counter.h"

#include "agent/stat/task_counters.h"
#include "common/clock.h"
#include "common/log.h"
#include "probe/assessment.h"

#include <errno.h>

#define FAMILY_LIMIT 16384
#define REFUSALS_SHOWN 5
#define ANCESTOR_LIMIT 256

typedef ARRAY(struct family *) family_list;

struct counter {
    const struct plan *plan;
    const struct selection *selection;
    struct selection unmatched;
    family_list counted; /* the command's is first */
    family_list refused; /* kept, so that each is tried once */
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
              pid, plan_descriptors(counter->plan), (unsigned long long)limit.rlim_cur);
    error->code = code;
    return error_remedy(error,
                        "raise the hard limit with `ulimit -Hn`, or count fewer events with -e");
}

/* Lists the family as counted or as refused. */
static bool admit(struct counter *counter, struct family *family, bool at_exec, struct error *error)
{
    int code = family_attach(family, at_exec);

    if (code != 0) {
        ARRAY_PUSH(&counter->refused, family);
        return explain(counter, family_pid(family), code, error);
    }
    ARRAY_PUSH(&counter->counted, family);
    return true;
}

/* All are made before any is attached, or a parent would adopt children that get their own rows. */
static void make_families(struct counter *counter, const pid_list *pids, family_list *made)
{
    for (size_t i = 0; i < pids->count; i++) {
        if (map_get(&counter->owners, pids->items[i]))
            continue;
        if (counter->counted.count + counter->refused.count + made->count >= FAMILY_LIMIT) {
            if (counter->turned_away++ == 0)
                log_warning("more than %d processes match; the rest are not counted", FAMILY_LIMIT);
            continue;
        }

        struct family *family = family_new(pids->items[i], counter->plan, &counter->owners);

        if (family)
            ARRAY_PUSH(made, family);
    }
}

/* A refusal that leaves nothing to count is the error, and so is running out of descriptors. */
static bool admit_all(struct counter *counter, const pid_list *pids, struct error *error)
{
    AUTO(array) family_list made = {0};
    size_t refused_before = counter->refused.count;
    bool can_go_on = true;

    make_families(counter, pids, &made);
    ARRAY_EACH (family, &made) {
        bool is_last = family == &made.items[made.count - 1];

        if (!can_go_on)
            ARRAY_PUSH(&counter->refused, *family);
        else if (admit(counter, *family, false, error))
            continue;
        else if (error->code == EMFILE || (is_last && counter->counted.count == 0))
            can_go_on = false;
        else if (counter->refused.count <= REFUSALS_SHOWN)
            log_setback(error);
    }
    if (can_go_on && counter->refused.count > MAX(refused_before, REFUSALS_SHOWN))
        log_warning("%zu processes in all cannot be counted", counter->refused.count);
    return can_go_on;
}

static bool admit_command(struct counter *counter, pid_t pid, struct error *error)
{
    struct family *family = family_new(pid, counter->plan, &counter->owners);

    if (!family)
        return error_set(error, "cannot find the command's process %d in /proc", pid);
    getrusage(RUSAGE_CHILDREN, &counter->reaped_at_start);
    return admit(counter, family, true, error);
}

static bool admit_running(struct counter *counter, struct error *error)
{
    struct selection running = *counter->selection;
    AUTO(array) pid_list found = {0};

    running.command = NULL;
    if (selection_is_empty(&running))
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

struct counter *counter_new(const struct plan *plan, const struct selection *selection,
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
    ARRAY_EACH (family, &counter->counted)
        family_free(*family);
    ARRAY_EACH (family, &counter->refused)
        family_free(*family);
    ARRAY_RELEASE(&counter->counted);
    ARRAY_RELEASE(&counter->refused);
    map_release(&counter->owners);
    selection_release_unmatched(&counter->unmatched);
    free(counter);
}

/* The family whose counters a running process has inherited, or NULL. */
static struct family *find_ancestor(const struct counter *counter, pid_t pid)
{
    struct task_status status;

    for (int depth = 0; depth < ANCESTOR_LIMIT && task_read_status(pid, pid, &status); depth++) {
        struct family *family = map_get(&counter->owners, status.parent);

        if (family)
            return family_is_attached(family) ? family : NULL;
        pid = status.parent;
    }
    return NULL;
}

static void find_strangers(struct counter *counter, pid_list *strangers)
{
    AUTO(array) pid_list found = {0};

    ARRAY_EACH (family, &counter->counted)
        family_prune(*family);
    ARRAY_EACH (family, &counter->refused)
        family_prune(*family);
    selection_find(counter->selection, &found);
    ARRAY_EACH (pid, &found) {
        selection_remove_matched(&counter->unmatched, *pid, NULL);
        if (map_get(&counter->owners, *pid))
            continue;

        struct family *family = find_ancestor(counter, *pid);

        if (family)
            family_adopt(family, *pid);
        else if (counter->turned_away == 0)
            ARRAY_PUSH(strangers, *pid);
    }
}

/*
 * A process that matches and descends from no counted one may still be an orphan that carries
 * inherited counters. Opening every family's anew takes those from it before it gets its own.
 */
static void admit_newcomers(struct counter *counter)
{
    AUTO(array) pid_list strangers = {0};
    struct error error;

    find_strangers(counter, &strangers);
    if (strangers.count == 0)
        return;
    ARRAY_EACH (family, &counter->counted) {
        int code = family_is_attached(*family) ? family_attach(*family, false) : 0;

        if (code != 0 && !explain(counter, family_pid(*family), code, &error))
            log_setback(&error);
    }
    if (!admit_all(counter, &strangers, &error))
        log_setback(&error);
}

static void poll_accounting(struct counter *counter)
{
    if (plan_uses(counter->plan, SOURCE_PROC))
        ARRAY_EACH (family, &counter->counted)
            family_poll(*family);
}

void counter_refresh(struct counter *counter)
{
    /* With `all`, every new process inherits from one that is counted. */
    if (selection_is_live(counter->selection) && !counter->selection->all)
        admit_newcomers(counter);
    poll_accounting(counter);
}

bool counter_is_finished(struct counter *counter)
{
    if (selection_is_live(counter->selection))
        return false;
    ARRAY_EACH (family, &counter->counted)
        if (family_prune(*family))
            return false;
    return true;
}

void counter_warn_of_unmatched(const struct counter *counter)
{
    AUTO_FREE char *text = selection_describe_unmatched(&counter->unmatched);

    if (text)
        log_warning("%s", text);
}

/* The command may have ended before /proc was asked for the rest of its name. */
static void complete_command_name(const struct counter *counter, struct tally *tally)
{
    struct tally_row *row = tally->rows.items;

    if (counter->selection->command && task_name_may_be_cut(row->name))
        task_complete_name(row->name, counter->selection->command[0], row->name);
}

void counter_read(struct counter *counter, struct tally *tally)
{
    poll_accounting(counter);
    tally->time = clock_monotonic();
    tally->rows.count = 0;
    ARRAY_RESERVE(&tally->rows, counter->counted.count);
    ARRAY_EACH (family, &counter->counted)
        family_read(*family, &tally->rows.items[tally->rows.count++]);
    complete_command_name(counter, tally);
}

void counter_settle(struct counter *counter, struct tally *tally)
{
    struct family *command = counter->counted.items[0];
    struct rusage reaped;

    getrusage(RUSAGE_CHILDREN, &reaped);
    accounting_settle(family_accounting(command), &counter->reaped_at_start, &reaped);
    family_read(command, &tally->rows.items[0]);
    complete_command_name(counter, tally);
}
