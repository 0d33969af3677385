/*
 * A rate with room for bursts. An allowance is the time on the monotonic clock at which all that
 * was spent will have been earned back, so 0 is a full one.
 */
#pragma once

#include "common/base.h"

struct rate {
    int64_t per_second, burst;
};

void allowance_spend(int64_t *allowance, struct rate rate, uint64_t amount);
/* How long until more may be spent; 0 if it may be now. */
int64_t allowance_wait(int64_t allowance, struct rate rate);
