/* What has been counted so far, before any scaling. */
#pragma once

#include "agent/stat/counter_plan.h"
#include "common/task.h"

/* As perf gives it. Both times pass only while a counted thread is on a CPU. */
struct reading {
    uint64_t value;
    uint64_t enabled;
    uint64_t running; /* less than `enabled` if the event had to take turns on a counter */
};

struct tally_row {
    pid_t pid;
    char name[PROCESS_NAME_SIZE];
    bool has_ended;
    struct reading readings[PLAN_LIMIT];
};

/* A later tally has the same rows in the same places, and perhaps more. */
struct tally {
    ARRAY(struct tally_row) rows;
    int64_t time;
};

static inline void tally_release(struct tally *tally)
{
    ARRAY_RELEASE(&tally->rows);
}
#define tally_auto tally_release
