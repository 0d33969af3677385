/* Shares a thread's CPU time, by the scheduler's account, out among its samples. */
#pragma once

#include "agent/ptrace/thread_table.h"

/* One look at every thread. */
struct sampling_round {
    int64_t due, gap; /* the latter since the one before */
};

/* These two are for a thread that has just stopped, and give nanoseconds. */
int64_t sample_weight(const struct thread_table *threads, struct watched_thread *thread,
                      struct sampling_round round);
/* A repeated call had no stop, so all the time since the last sample is known to be its own. */
int64_t sample_weight_of_call(struct watched_thread *thread);

/* For a thread that was not found running. See struct shared_usage. */
void sample_weight_pool_if_rare(const struct thread_table *threads, struct watched_thread *thread,
                                struct sampling_round round);
