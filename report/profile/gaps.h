/*
 * Batches that a run made and that never arrived. Nobody counted their samples, so they are found
 * from the batches that did arrive: by their numbers, and by what the last says of the next.
 */
#pragma once

#include "report/profile/overlap.h"

#define GAP_NOTE_START "samples of " /* and then the guest's name */

struct gaps *gaps_new(void);
void gaps_free(struct gaps *gaps);

/* Takes each batch that the source has, whether or not the filter wants its time. */
void gaps_add_batch(struct profile *profile, const struct batch_header *header,
                    const Virtprof__Batch *batch);
/* Sets the profile's `may_lack_samples`, and adds a note for each gap that is certain. */
void gaps_report(struct profile *profile);

/* Whether the batch after one that ended at `end` should have been stored by now. */
bool next_batch_is_overdue(const Virtprof__Batch *batch, int64_t end);
