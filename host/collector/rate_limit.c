#include "host/collector/rate_limit.h"

#include "common/clock.h"

static int64_t time_to_earn(struct rate rate, uint64_t amount)
{
    return (int64_t)((double)amount / (double)rate.per_second * SECOND);
}

void allowance_spend(int64_t *allowance, struct rate rate, uint64_t amount)
{
    int64_t now = clock_monotonic();

    *allowance = MAX(*allowance, now) + time_to_earn(rate, amount);
}

int64_t allowance_wait(int64_t allowance, struct rate rate)
{
    int64_t wait = allowance - time_to_earn(rate, rate.burst) - clock_monotonic();

    return MAX(wait, 0);
}
