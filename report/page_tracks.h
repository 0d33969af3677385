/* A profile's samples as the page wants them: for each thread and kind, by step of time. */
#pragma once

#include "report/overview.h"

struct time_grid {
    int64_t origin, step;
    uint32_t count;
};

/* A stack of functions. Those that differ only in the addresses inside them are one. */
struct function_stack {
    uint32_t function, caller;
};

struct track_row {
    uint32_t step, stack;
    uint64_t count, weight;
};

struct track {
    uint32_t thread;
    enum sample_kind kind;
    uint64_t period;
    const struct track_row *rows; /* in order of time */
    size_t row_count;
};

/* A local one can be declared AUTO(tracks). */
struct tracks {
    struct time_grid grid;
    ARRAY(struct function_stack) stacks; /* numbered as in a profile, from STACK_FIRST */
    ARRAY(struct track) list;
    struct track_row *rows;
};

struct tracks tracks_of(const struct profile *profile, const struct overview *overview);
void tracks_release(struct tracks *tracks);
#define tracks_auto tracks_release
