#include "report/profile/run_timeline.h"

#include <string.h>

size_t run_timeline_find(const run_timeline *line, int64_t time)
{
    size_t first = 0;

    for (size_t end = line->count; first < end;) {
        size_t middle = first + (end - first) / 2;

        if (line->items[middle].end <= time)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/*
 * Returns the place after the interval. A run that has a process in two batches was also watching
 * it in those between, where it was idle, so the interval is joined to the one before if it can be.
 */
static size_t insert(run_timeline *line, size_t at, struct run_interval interval,
                     int64_t unbroken_since)
{
    if (at && line->items[at - 1].run == interval.run &&
        line->items[at - 1].end >= unbroken_since) {
        line->items[at - 1].end = interval.end;
        return at;
    }
    ARRAY_RESERVE(line, 1);
    memmove(line->items + at + 1, line->items + at, (line->count++ - at) * sizeof(interval));
    line->items[at] = interval;
    return at + 1;
}

int64_t run_timeline_claim(run_timeline *line, struct run_interval wanted, int64_t unbroken_since)
{
    int64_t time = wanted.start, end = wanted.end, taken = 0;

    for (size_t at = run_timeline_find(line, time); time < end;) {
        int64_t next = at < line->count ? MIN(line->items[at].start, end) : end;

        if (time < next) {
            at = insert(line, at, (struct run_interval){time, next, wanted.run}, unbroken_since);
        } else {
            next = MIN(line->items[at].end, end);
            taken += line->items[at++].run == wanted.run ? 0 : next - time;
        }
        time = next;
    }
    return taken;
}
