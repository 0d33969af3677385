/* The result for a span of time, worked out from the counts at its ends. No I/O. */
#pragma once

#include "agent/stat/counts.h"

enum ratio {
    RATIO_CPUS,
    RATIO_IPC,
    RATIO_CACHE_MISSES,
    RATIO_BRANCH_MISSES,
    RATIO_COUNT
};

struct estimate {
    double value;    /* NaN if it is not known */
    double coverage; /* the share of the time in which it had a counter; below 1, it is scaled */
    double running;  /* that time, in nanoseconds */
};

/* Whatever cannot be worked out is NaN. */
struct stat_result_row {
    pid_t pid;
    char name[PROCESS_NAME_SIZE];
    bool has_ended;
    struct estimate *counts; /* for each of the plan's events */
    double ratios[RATIO_COUNT];
    double shares[SHARE_COUNT];
    double topdown_coverage; /* the least of its events' */
};

struct stat_result {
    ARRAY(struct stat_result_row) rows; /* the busiest first */
    struct stat_result_row total;
    const struct counter_plan *plan;
    int64_t length;
    bool *is_available;                /* by event; if not, the plan has the reason */
    size_t ratio_follows[RATIO_COUNT]; /* the event that it is a ratio of, or PLAN_NONE */

    /* For the mean of several runs: how many, and their standard deviations over their means. */
    size_t run_count;
    double *spreads, length_spread;

    struct estimate *estimates; /* which the rows and the total point into */
};

/* Leaves out processes that had ended before the span and counted nothing in it. */
void stat_result_make(const struct counter_plan *plan, const struct counts *from,
                      const struct counts *to, struct stat_result *result);
/* Makes `last` the mean of `count` runs, of which it is the last, which has only a total. */
void stat_result_average(struct stat_result *last, const struct stat_result *runs, size_t count);
void stat_result_release(struct stat_result *result);
#define stat_result_auto stat_result_release
