/*
 * Adds up the sums of many rows before a profile sees them. An hour of a guest names the same
 * stacks hundreds of times, and here each mention costs an array lookup instead of a hash.
 */
#pragma once

#include "common/cursor.h"
#include "host/sqlite/id_table.h"
#include "report/profile/profile.h"

struct subtotals;

/* Samples that the filter rejects by their thread or event are only counted. */
static inline bool needs_stack(const struct profile *profile, const struct profile_sample *sample)
{
    return !profile->skips_stacks && !profile->threads.items[sample->thread].rejection &&
           !profile->samplings.items[sample->sampling].rejection;
}

/* Gives the profile's number for a stored stack. */
typedef uint32_t stack_loader(void *context, uint64_t id);

/* `numbers` has what load_stack() gave for each id, as a uint32_t, or 0 until it is asked. */
struct subtotals *subtotals_new(struct profile *profile, struct id_table *numbers,
                                stack_loader *load_stack, void *context);
void subtotals_free(struct subtotals *subtotals);

/* These two return false if sums were damaged. */

/* Copies one group's sums. `like` has their time, thread, sampling and kind. */
bool subtotals_add(struct subtotals *subtotals, struct profile_sample like, struct cursor sums);
/* Hands what it holds to the profile. */
bool subtotals_flush(struct subtotals *subtotals);
