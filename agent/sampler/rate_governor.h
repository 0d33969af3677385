/* Decides by how much to slow the sampling so that the agent keeps to its share of a core. */
#pragma once

#include "common/base.h"

struct usage {
    int64_t time, cpu_time;
};

/* Starts as all zeros, and again whenever the rate has changed. */
struct governor {
    struct usage last, long_ago;
    unsigned readings;
    double last_share;
};

/*
 * Takes a reading about once a second. `limit` is a share of one core. Returns the factor for the
 * period: 1 to keep it, more to sample less often, less than 1 if there is room again.
 */
double governor_judge(struct governor *governor, double limit, struct usage now);
