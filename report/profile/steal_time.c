#include "report/profile/steal_time.h"

static void add(uint64_t *sum, uint64_t more, double part)
{
    if (__builtin_add_overflow(*sum, part < 1 ? (uint64_t)((double)more * part) : more, sum) ||
        *sum > INT64_MAX)
        *sum = INT64_MAX;
}

void clocks_add(struct clocks *sum, const struct clocks *more, double part)
{
    for (enum steal_source source = 0; source < STEAL_SOURCES; source++) {
        add(&sum->by[source].ran, more->by[source].ran, part);
        add(&sum->by[source].lost, more->by[source].lost, part);
    }
    add(&sum->stolen_samples, more->stolen_samples, part);
    add(&sum->over_quota, more->over_quota, part);
    add(&sum->waiting, more->waiting, part);
    add(&sum->throttled, more->throttled, part);
    sum->knows_waiting |= more->knows_waiting && part > 0;
}

enum steal_source clocks_inside_steal_source(const struct clocks *clocks)
{
    for (enum steal_source source = 0; source < STEAL_SOURCE_HOST; source++)
        if (steal_time_share(clocks->by[source]) >= 0)
            return source;
    return STEAL_SOURCES;
}

double steal_time_share(struct steal_time time)
{
    double wanted = (double)time.ran + (double)time.lost;

    return wanted > 0 ? (double)time.lost / wanted : SHARE_UNKNOWN;
}

double reading_overlap(const struct clock_reading *reading, int64_t start, int64_t end)
{
    int64_t inside = MIN(reading->end, end) - MAX(reading->start, start);

    if (reading->start >= start && reading->end <= end)
        return 1;
    return inside > 0 ? (double)inside / (double)(reading->end - reading->start) : 0;
}

struct clocks readings_sum(const struct clock_reading *readings, size_t count, int64_t start,
                           int64_t end)
{
    struct clocks sum = {0};

    for (size_t i = 0; i < count; i++)
        clocks_add(&sum, &readings[i].clocks, reading_overlap(&readings[i], start, end));
    return sum;
}
