/* Telling a worker that hangs from one that is busy, and what made one fail. */
#pragma once

#include "agent/worker/worker.h"

#define WATCH_TICK (250 * MILLISECOND)

/* Starts as all zeros. Ticks are counted, not time, since the whole guest may have stood still. */
struct worker_watch {
    int64_t next_tick;
    uint64_t steps, timeslices;
    unsigned ticks_without_step, ticks_asleep;
};

/* For a worker that is overdue. Call it at least once a tick. */
bool worker_watch_sees_hang(struct worker_watch *watch, pid_t pid,
                            const volatile struct worker_status *status, bool is_run_over);

/* Starts as all zeros. */
struct worker_blame {
    struct map suspicions; /* by the input's key: how often it was the latest one */
    struct map skipped;    /* a set of those keys */
};

/* The name of an input that later workers will skip, or NULL. The caller frees it. */
char *worker_blame_input(struct worker_blame *blame, const volatile struct worker_status *status);
void worker_blame_release(struct worker_blame *blame);
