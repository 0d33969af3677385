/*
 * Sums packed stacks before they reach the profile, over as many threads as it lets be pooled.
 *
 * A pool's stacks are then dealt out to its threads, each of which gets its own total. So a fleet's
 * profile is as large as its different stacks, however many threads had them.
 */
#pragma once

#include "host/clickhouse/dictionary.h"

struct pools;

struct packed_stacks {
    struct dictionary *dictionary;
    struct cursor bytes;
    uint64_t period;
};

struct pools *pools_new(struct profile *profile);
void pools_free(struct pools *pools);

/*
 * `total` is a thread's, with no stack. Its stacks may come with another thread of its pool, and
 * later. They and their dictionary must last until the next flush.
 */
void pools_add(struct pools *pools, struct profile_sample total, struct packed_stacks stacks);
/* The used stacks of any guests, once all their totals have been added. */
void pools_add_pooled(struct pools *pools, uint32_t sampling, struct packed_stacks stacks);
/* False if any were damaged. */
bool pools_flush(struct pools *pools);
