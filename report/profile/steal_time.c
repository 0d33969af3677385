#include "report/profile/steal_time.h"

static void add(uint64_t *sum, uint64_t more, double part)
{
    if (__builtin_add_overflow(*sum, part < 1 ? (uint64_t)((double)more * part) : more, sum) ||
        *sum > INT64_MAX)
        *sum = INT64_MAX;
}

void clocks_add(struct clocks *sum, const struct clocks *more, double part)
{
    for (enum witness witness = 0; witness < WITNESSES; witness++) {
        add(&sum->by[witness].ran, more->by[witness].ran, part);
        add(&sum->by[witness].lost, more->by[witness].lost, part);
    }
    add(&sum->stolen_samples, more->stolen_samples, part);
    add(&sum->over_quota, more->over_quota, part);
    add(&sum->waiting, more->waiting, part);
    add(&sum->throttled, more->throttled, part);
    sum->knows_waiting |= more->knows_waiting && part > 0;
}

enum witness clocks_inside_witness(const struct clocks *clocks)
{
    for (enum witness witness = 0; witness < WITNESS_HOST; witness++)
        if (testimony_share(clocks->by[witness]) >= 0)
            return witness;
    return WITNESSES;
}

double testimony_share(struct testimony testimony)
{
    double wanted = (double)testimony.ran + (double)testimony.lost;

    return wanted > 0 ? (double)testimony.lost / wanted : SHARE_UNKNOWN;
}

double reading_overlap(const struct reading *reading, int64_t start, int64_t end)
{
    int64_t inside = MIN(reading->end, end) - MAX(reading->start, start);

    if (reading->start >= start && reading->end <= end)
        return 1;
    return inside > 0 ? (double)inside / (double)(reading->end - reading->start) : 0;
}

struct clocks readings_sum(const struct reading *readings, size_t count, int64_t start, int64_t end)
{
    struct clocks sum = {0};

    for (size_t i = 0; i < count; i++)
        clocks_add(&sum, &readings[i].clocks, reading_overlap(&readings[i], start, end));
    return sum;
}
