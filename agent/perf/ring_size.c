#include "agent/perf/ring_size.h"

#define SLOW_RATE 250
#define FAST_RATE 5000
#define ALL_RINGS_LIMIT (128 * MIB)
#define ALL_SLOW_RINGS_LIMIT (32 * MIB)

struct ring_size ring_size_for(struct ring_demand demand)
{
    /* Waits end in bursts, whatever the rate, and tracepoints come in larger ones. */
    bool has_bursts = !demand.rate || demand.has_waits || demand.has_others;
    bool is_slow = !has_bursts && demand.rate <= SLOW_RATE;
    size_t largest = demand.fits_copies && !demand.has_others ? 8 * MIB : 16 * MIB;
    size_t bytes = has_bursts || demand.rate > FAST_RATE ? largest : is_slow ? 2 * MIB : 4 * MIB;
    size_t limit = is_slow && demand.fits_copies ? ALL_SLOW_RINGS_LIMIT : ALL_RINGS_LIMIT;

    while (bytes > MIB && bytes * demand.cpu_count > limit)
        bytes /= 2;
    /* The smallest wakes early, to leave room for deep stacks. Short ones seldom get that far. */
    return (struct ring_size){bytes, bytes == MIB && demand.fits_copies ? bytes / 4 : bytes / 2};
}
