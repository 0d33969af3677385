/* A profile's samples as the page wants them: for each thread and kind, by step of time. */
#pragma once

#include "report/analysis/function_stack.h"
#include "report/analysis/overview.h"

struct time_grid {
    int64_t origin, step;
    uint32_t count;
};

struct track_row {
    uint32_t step, stack;
    uint64_t count, weight;
    double added_variance;
};

struct track {
    const struct profile_sample
        *first;                   /* all are like it in thread, kind and sample_sees_stolen() */
    const struct track_row *rows; /* in order of time */
    size_t row_count;
};

/* A local one can be declared AUTO(tracks). */
struct tracks {
    struct time_grid grid;
    struct function_stacks stacks;
    ARRAY(struct track) list;
    struct track_row *rows;
    struct profile_sample *pieces; /* what the tracks point into, if waits were cut; or NULL */
};

struct tracks tracks_of(const struct profile *profile, const struct overview *overview);
void tracks_release(struct tracks *tracks);
#define tracks_auto tracks_release
