/* The last few seconds of live batches, from which a profile can be made at any time. */
#pragma once

#include "report/profile/profile.h"

struct recent_batches;

struct recent_batches *recent_batches_new(int64_t length);
void recent_batches_free(struct recent_batches *window);
DEFINE_AUTO(recent_batches)

/* Copies the batch. A segment's batches must come one after the other. Safe from any thread. */
bool recent_batches_add(struct recent_batches *window, const Virtprof__Batch *batch,
                        struct error *error);
/* Finished, and the caller's. It reaches back from the newest batch, and holds whole ones only. */
struct profile *recent_batches_profile(struct recent_batches *window,
                                       const struct profile_filter *filter, bool keeps_labels);
