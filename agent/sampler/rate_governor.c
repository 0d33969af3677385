#include "agent/sampler/rate_governor.h"

#include "common/clock.h"

#define LONG_WINDOW (30 * SECOND)
#define AIM 0.8  /* of the limit */
#define ROOM 0.3 /* below this much of the limit, twice the rate still fits */

static double share_between(struct usage before, struct usage after)
{
    return (double)(after.cpu_time - before.cpu_time) / (double)MAX(after.time - before.time, 1);
}

/*
 * One costly second means nothing: a program's symbols are loaded once. So it takes two in a row,
 * or the average of a long window, which also has the cost of closing batches in it.
 */
double governor_judge(struct governor *governor, double limit, struct usage now)
{
    if (governor->readings++ == 0) { /* all before this was start-up */
        governor->last = governor->long_ago = now;
        return 1;
    }

    double share = share_between(governor->last, now), lasting = MIN(share, governor->last_share);

    governor->last = now;
    governor->last_share = share;
    if (lasting > limit)
        return lasting / (AIM * limit);
    if (now.time - governor->long_ago.time < LONG_WINDOW)
        return 1;

    double average = share_between(governor->long_ago, now);

    governor->long_ago = now;
    return average > limit ? average / (AIM * limit) : average < ROOM * limit ? 0.5 : 1;
}
