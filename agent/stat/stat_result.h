/* The result for a span of time, worked out from the tallies at its ends. No I/O. */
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
struct sheet_row {
    pid_t pid;
    char name[PROCESS_NAME_SIZE];
    bool has_ended;
    struct estimate counts[PLAN_LIMIT];
    double ratios[RATIO_COUNT];
    double shares[SHARE_COUNT];
    double topdown_coverage; /* the least of its events' */
};

struct sheet {
    ARRAY(struct sheet_row) rows; /* the busiest first */
    struct sheet_row total;
    const struct plan *plan;
    int64_t length;
    bool is_available[PLAN_LIMIT];     /* if not, the plan has the reason */
    size_t ratio_follows[RATIO_COUNT]; /* the event that it is a ratio of, or PLAN_NONE */
};

/* Leaves out processes that had ended before the span and counted nothing in it. */
void sheet_make(const struct plan *plan, const struct tally *from, const struct tally *to,
                struct sheet *sheet);
void sheet_release(struct sheet *sheet);
#define sheet_auto sheet_release
