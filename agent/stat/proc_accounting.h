/*
 * The kernel's own accounting, which stands in for software events that perf will not give.
 * /proc forgets a task when it ends, so what it did after the last poll is missed.
 */
#pragma once

#include "common/map.h"
#include "probe/event/event.h"

#include <sys/resource.h>

enum accounting_measure {
    MEASURE_CPU_TIME,
    MEASURE_FAULTS,
    MEASURE_MINOR_FAULTS,
    MEASURE_MAJOR_FAULTS,
    MEASURE_SWITCHES,
    MEASURE_COUNT
};

/* Starts as all zeros. */
struct accounting {
    uint64_t totals[MEASURE_COUNT]; /* since the first poll */
    struct map seen;                /* each task's own figures at the last poll */
    bool has_polled;
};

/* False if the accounting has nothing that means the same as the event. */
bool proc_accounting_measure_for(const struct event *event, enum accounting_measure *measure);

/* A task that is new since the last poll adds all that it has done. */
void accounting_poll(struct accounting *accounting, const pid_list *processes,
                     bool counts_switches);
/* Makes up for what polling missed, from the usage of reaped children before and after. */
void accounting_settle(struct accounting *accounting, const struct rusage *before,
                       const struct rusage *after);
/* In its place, for some threads of one process. */
void accounting_poll_threads(struct accounting *accounting, pid_t pid, const pid_list *tids);
void accounting_release(struct accounting *accounting);
