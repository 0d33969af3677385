/*
 * Trials: an event is opened on the calling thread, which then runs a known workload. They go by
 * work done and CPU time used, so a loaded or emulated machine passes as an idle one does.
 *
 * The thread is held on `cpu` meanwhile, because a hybrid processor has a PMU for each kind of
 * core. With TRIAL_ANY_CPU it stays where it is.
 */
#pragma once

#include "common/base.h"

#include <linux/perf_event.h>

#define TRIAL_ANY_CPU (-1)
#define TRIAL_LOOP_INSTRUCTIONS 2000000 /* half of them are taken branches */
#define TRIAL_GROUP_LIMIT 32

typedef void trial_workload(void);
/* Retires TRIAL_LOOP_INSTRUCTIONS, give or take a few, and touches no memory. */
trial_workload trial_loop;
/* A hundredth of that: short enough for the cost of one sample to stand out. */
trial_workload trial_short_loop;
/* Some of everything: page faults, cache and TLB misses, mispredictions, a context switch. */
trial_workload trial_mix;

struct trial_count {
    int code;         /* the errno of a refusal, or 0; EXDEV if the thread may not run on `cpu` */
    bool ran;         /* the event got a counter */
    uint64_t count;   /* scaled up, if it had the counter for part of the time */
    int64_t cpu_time; /* that the workload took */
};

struct trial_count trial_count(const struct perf_event_attr *attr, int cpu, trial_workload *work);
/* How many copies of an event count at the same time, each of them plausibly. */
unsigned trial_group_size(const struct perf_event_attr *attr, int cpu);

struct trial_samples {
    int code;
    bool ring_refused; /* `code` is from mmap(): the event itself opened */
    unsigned samples;
    unsigned exact;         /* those with the very address that caused them */
    unsigned with_branches; /* those with a branch record, if `attr` asked for it */
    int64_t cost;           /* of one sample to the thread: the median, or 0 if none was seen */
};

/* Repeats the workload until `wanted` samples have come, or for 50 ms of CPU time. */
struct trial_samples trial_sample(const struct perf_event_attr *attr, int cpu, trial_workload *work,
                                  unsigned wanted);
