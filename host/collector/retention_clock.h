/*
 * The time by which batches grow old. It follows the wall clock, except across a jump, which may
 * be a mistake. A jump is believed once the collector has run with it for a whole retention
 * period: what was stored before the jump has expired by then, whichever time was right.
 *
 * A collector that was stopped cannot tell the time that has passed from a jump.
 */
#pragma once

#include "common/base.h"

struct retention_clock {
    int64_t time;
    int64_t doubted_for; /* how long it has differed from the wall clock; 0 if it does not */
    int64_t least_lead;  /* of the wall clock over it, during that time */
};

/* `elapsed` is by a clock that cannot jump. Returns the present, which is never after `wall`. */
int64_t retention_clock_advance(struct retention_clock *clock, int64_t elapsed, int64_t wall,
                                int64_t retain);
