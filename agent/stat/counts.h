/* What has been counted so far, before any scaling. */
#pragma once

#include "agent/stat/counter_plan.h"
#include "common/task.h"

/* As perf gives it. Both times pass only while a counted thread is on a CPU. */
struct event_count {
    uint64_t value;
    uint64_t enabled;
    uint64_t running; /* less than `enabled` if the event had to take turns on a counter */
};

struct counts_row {
    pid_t pid;
    char name[PROCESS_NAME_SIZE];
    bool has_ended;
    struct event_count *readings; /* for each of the plan's events */
};

/* A later counts has the same rows in the same places, and perhaps more. */
struct counts {
    ARRAY(struct counts_row) rows;
    int64_t time;
    ARRAY(struct event_count) readings; /* which the rows point into */
};

static inline void counts_release(struct counts *counts)
{
    ARRAY_RELEASE(&counts->rows);
    ARRAY_RELEASE(&counts->readings);
}
#define counts_auto counts_release
