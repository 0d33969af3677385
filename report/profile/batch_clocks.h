/* What a batch says of steal time, as one of the profile's readings. */
#pragma once

#include "report/profile/overlap.h"

#define NEIGHBOUR_LIMIT 16

/* A batch's samples in sum, for a loader that keeps its header without its tracks. */
struct ticks {
    uint64_t used, stolen; /* weights */
    uint64_t stolen_samples;
};

struct ticks ticks_in(const Virtprof__Batch *batch);

/* Sets the header's `reading`. */
void batch_clocks_load(struct profile *profile, const Virtprof__Batch *batch, struct ticks ticks,
                       struct batch_header *header);
