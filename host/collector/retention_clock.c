#include "host/collector/retention_clock.h"

#include <stdlib.h>

/* A step of up to one part in so many of the retention period, as from a reboot, is no jump. */
#define STEP_DIVISOR 100

int64_t retention_clock_advance(struct retention_clock *clock, int64_t elapsed, int64_t wall,
                                int64_t retain)
{
    clock->time += elapsed;

    int64_t lead = wall - clock->time;

    if (llabs(lead) <= retain / STEP_DIVISOR) {
        *clock = (struct retention_clock){.time = wall};
        return wall;
    }
    clock->least_lead = clock->doubted_for ? MIN(clock->least_lead, lead) : lead;
    clock->doubted_for += MAX(elapsed, 1);
    if (clock->doubted_for > retain)
        *clock = (struct retention_clock){.time = clock->time + clock->least_lead};
    return MIN(clock->time, wall);
}
