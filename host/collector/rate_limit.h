/*
 * A rate with room for bursts. A rate limit is the time on the monotonic clock at which all that
 * was spent will have been earned back, so 0 is a full one.
 */
#pragma once

#include "common/base.h"

struct token_rate {
    int64_t per_second, burst;
};

void rate_limit_spend(int64_t *rate_limit, struct token_rate rate, uint64_t amount);
/* How long until more may be spent; 0 if it may be now. */
int64_t rate_limit_wait(int64_t rate_limit, struct token_rate rate);
