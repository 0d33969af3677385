#include "common/clock.h"

#include <limits.h>

int64_t clock_read(clockid_t clock)
{
    struct timespec now;

    return clock_gettime(clock, &now) == 0 ? now.tv_sec * SECOND + now.tv_nsec : 0;
}

int64_t clock_monotonic(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

int64_t clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

int clock_timeout_until(int64_t deadline)
{
    int64_t left = deadline - clock_monotonic();

    return left <= 0 ? 0 : (int)MIN((left - 1) / MILLISECOND + 1, INT_MAX);
}

struct timespec clock_timespec(int64_t nanoseconds)
{
    return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}
