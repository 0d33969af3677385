#include "host/collector/rate_limit.h"

#include "common/clock.h"

static int64_t time_to_earn(struct token_rate rate, uint64_t amount)
{
    return (int64_t)((double)amount / (double)rate.per_second * SECOND);
}

void rate_limit_spend(int64_t *rate_limit, struct token_rate rate, uint64_t amount)
{
    int64_t now = clock_monotonic();

    *rate_limit = MAX(*rate_limit, now) + time_to_earn(rate, amount);
}

int64_t rate_limit_wait(int64_t rate_limit, struct token_rate rate)
{
    int64_t wait = rate_limit - time_to_earn(rate, rate.burst) - clock_monotonic();

    return MAX(wait, 0);
}
