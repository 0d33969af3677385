/* Whether chance explains a difference. */
#pragma once

#include "common/base.h"

/* Standard errors. Two would call one row in twenty a change, and a report has hundreds. */
#define SIGNIFICANCE 3

/* Of two shares, each from 0 to 1 of so many samples in all. */
bool shift_is_noise(double share_before, uint64_t samples_before, double share_after,
                    uint64_t samples_after);

/* A figure that was measured in several runs. */
struct run_mean {
    double mean, variance; /* of that mean */
    size_t run_count;      /* with fewer than two, the variance is not known */
};

/*
 * The chance that runs which do not differ would seem to differ so much in that direction, by
 * Welch's t-test. A side of one run is taken to vary as the other does. With two such, it gives 0.
 */
double chance_between_runs(struct run_mean before, struct run_mean after);
