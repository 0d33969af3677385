/* Times and durations are int64_t nanoseconds everywhere. */
#pragma once

#include "common/base.h"

#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

/* 0 if the clock cannot be read. */
int64_t clock_read(clockid_t clock);
int64_t clock_monotonic(void);
/* Since 1970, UTC. */
int64_t clock_wall(void);

/* The timeout for poll() that reaches a deadline on the monotonic clock. */
int clock_timeout_until(int64_t deadline);
struct timespec clock_timespec(int64_t nanoseconds);
