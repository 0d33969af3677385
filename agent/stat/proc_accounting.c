#include "agent/stat/proc_accounting.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/task.h"

#include <string.h>

bool proc_accounting_measure_for(const struct event *event, enum accounting_measure *measure)
{
    static const struct {
        uint64_t config;
        enum accounting_measure measure;
    } equivalents[] = {
        {PERF_COUNT_SW_TASK_CLOCK, MEASURE_CPU_TIME},
        {PERF_COUNT_SW_CPU_CLOCK, MEASURE_CPU_TIME},
        {PERF_COUNT_SW_PAGE_FAULTS, MEASURE_FAULTS},
        {PERF_COUNT_SW_PAGE_FAULTS_MIN, MEASURE_MINOR_FAULTS},
        {PERF_COUNT_SW_PAGE_FAULTS_MAJ, MEASURE_MAJOR_FAULTS},
        {PERF_COUNT_SW_CONTEXT_SWITCHES, MEASURE_SWITCHES},
    };

    if (event->attr.type != PERF_TYPE_SOFTWARE || event->attr.exclude_user ||
        event->attr.exclude_kernel)
        return false;
    TABLE_EACH (equivalent, equivalents) {
        if (equivalent->config == event->attr.config) {
            *measure = equivalent->measure;
            return true;
        }
    }
    return false;
}

/* The map holds a figure in place of a pointer, plus one because it cannot hold NULL. */
static void observe(struct accounting *accounting, struct map *seen, pid_t task,
                    enum accounting_measure measure, uint64_t figure)
{
    uint64_t key = (uint64_t)task * MEASURE_COUNT + measure;
    uintptr_t known = (uintptr_t)map_get(&accounting->seen, key);
    uint64_t before = known ? known - 1 : 0;

    if (accounting->has_polled && figure > before)
        accounting->totals[measure] += figure - before;
    map_put(seen, key, (void *)(uintptr_t)(figure + 1));
}

static bool add_status_field(const char *status, const char *key, uint64_t *sum)
{
    const char *value = task_field(status, key);

    *sum += strtoull(value, NULL, 10);
    return *value;
}

static void observe_usage(struct accounting *accounting, struct map *seen, pid_t task,
                          int64_t cpu_time, const struct task_status *status)
{
    observe(accounting, seen, task, MEASURE_CPU_TIME, (uint64_t)cpu_time);
    observe(accounting, seen, task, MEASURE_FAULTS, status->minor_faults + status->major_faults);
    observe(accounting, seen, task, MEASURE_MINOR_FAULTS, status->minor_faults);
    observe(accounting, seen, task, MEASURE_MAJOR_FAULTS, status->major_faults);
}

/* Time and faults are kept for a process as a whole, with its ended threads. */
static void poll_process(struct accounting *accounting, struct map *seen, pid_t pid)
{
    struct task_status whole;
    clockid_t clock;

    if (task_read_status(pid, WHOLE_PROCESS, &whole) && clock_getcpuclockid(pid, &clock) == 0)
        observe_usage(accounting, seen, pid, clock_read(clock), &whole);
}

static void poll_switches(struct accounting *accounting, struct map *seen, const pid_list *threads)
{
    ARRAY_EACH (tid, threads) {
        AUTO_FREE char *status = task_read_fields(*tid);
        uint64_t switches = 0;

        if (add_status_field(status, "voluntary_ctxt_switches", &switches) &&
            add_status_field(status, "nonvoluntary_ctxt_switches", &switches))
            observe(accounting, seen, *tid, MEASURE_SWITCHES, switches);
    }
}

static void end_poll(struct accounting *accounting, struct map seen)
{
    map_release(&accounting->seen);
    accounting->seen = seen;
    accounting->has_polled = true;
}

void accounting_poll(struct accounting *accounting, const pid_list *processes, bool counts_switches)
{
    AUTO(array) pid_list threads = {0};
    struct map seen = {0};

    ARRAY_EACH (pid, processes) {
        poll_process(accounting, &seen, *pid);
        if (counts_switches)
            task_list_threads(*pid, &threads);
    }
    poll_switches(accounting, &seen, &threads);
    end_poll(accounting, seen);
}

void accounting_poll_threads(struct accounting *accounting, pid_t pid, const pid_list *tids)
{
    struct map seen = {0};
    struct task_status status;
    struct task_schedule schedule;

    ARRAY_EACH (tid, tids)
        if (task_read_status(pid, *tid, &status) && task_read_schedule(pid, *tid, &schedule))
            observe_usage(accounting, &seen, *tid, schedule.run, &status);
    poll_switches(accounting, &seen, tids);
    end_poll(accounting, seen);
}

static void figures_of(const struct rusage *usage, uint64_t figures[MEASURE_COUNT])
{
    figures[MEASURE_CPU_TIME] = (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * SECOND +
                                (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * MICROSECOND;
    figures[MEASURE_FAULTS] = usage->ru_minflt + usage->ru_majflt;
    figures[MEASURE_MINOR_FAULTS] = usage->ru_minflt;
    figures[MEASURE_MAJOR_FAULTS] = usage->ru_majflt;
    figures[MEASURE_SWITCHES] = usage->ru_nvcsw + usage->ru_nivcsw;
}

/* Each is a lower bound: the usage lacks descendants that were never waited for. */
void accounting_settle(struct accounting *accounting, const struct rusage *before,
                       const struct rusage *after)
{
    uint64_t first[MEASURE_COUNT], last[MEASURE_COUNT];

    figures_of(before, first);
    figures_of(after, last);
    for (int measure = 0; measure < MEASURE_COUNT; measure++)
        accounting->totals[measure] =
            MAX(accounting->totals[measure], last[measure] - first[measure]);
}

void accounting_release(struct accounting *accounting)
{
    map_release(&accounting->seen);
}
