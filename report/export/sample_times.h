/*
 * A store knows only which batch a sample was in, and some readers weigh a sample by the gaps to
 * its neighbours. So this gives the sums of a profile that keeps its batches as single samples, in
 * order of time, with each thread's spread over the batch by their weights.
 */
#pragma once

#include "report/profile/profile.h"

/* Puts the profile's batches in the order that batch_of_sample() needs. */
void batches_sort(struct profile *profile);
/* NULL if no batch can have held it. */
const struct profile_batch *batch_of_sample(const struct profile *profile,
                                            const struct profile_sample *sample);

struct spread_thread;

/* Starts with its first four fields. A local one can be declared AUTO(sample_spreader). */
struct sample_spreader {
    const struct profile *profile;
    const struct profile_sample *sums; /* those that are left, in the profile's order */
    size_t count;
    uint64_t piece_limit; /* for one sum; past it, pieces are sums too */

    ARRAY(struct spread_thread) heap;
};

bool sample_spreader_next(struct sample_spreader *spreader, struct profile_sample *piece);
void sample_spreader_auto(struct sample_spreader *spreader);
