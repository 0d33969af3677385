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
};

/* Whatever cannot be worked out is NaN. */
struct stat_result_row {
    pid_t pid;
    char name[PROCESS_NAME_SIZE];
    bool has_ended;
    struct estimate counts[PLAN_LIMIT];
    double ratios[RATIO_COUNT];
    double shares[SHARE_COUNT];
    double topdown_coverage; /* the least of its events' */
};

struct stat_result {
    ARRAY(struct stat_result_row) rows; /* the busiest first */
    struct stat_result_row total;
    const struct counter_plan *plan;
    int64_t length;
    bool is_available[PLAN_LIMIT];     /* if not, the plan has the reason */
    size_t ratio_follows[RATIO_COUNT]; /* the event that it is a ratio of, or PLAN_NONE */
};

/* Leaves out processes that had ended before the span and counted nothing in it. */
void stat_result_make(const struct counter_plan *plan, const struct counts *from,
                      const struct counts *to, struct stat_result *result);
void stat_result_release(struct stat_result *result);
#define stat_result_auto stat_result_release
