/*
 * The check of the samples against the CPU time that the kernel counted. What is left of that,
 * beyond sampling noise, is unsampled time. If it matters it is added to the profile, as used time
 * of no samples in a frame that names its likely cause, so every view shows it.
 */
#pragma once

#include "report/profile/overlap.h"

#define UNSAMPLED_MODULE "[unsampled]"
#define NOTABLE_UNSAMPLED_SHARE 0.05

struct unsampled *unsampled_new(void);
void unsampled_free(struct unsampled *unsampled);
size_t unsampled_memory(const struct unsampled *unsampled);

/* For a batch that the filter wants. */
void unsampled_add_batch(struct profile *profile, const struct batch_header *header,
                         const Virtprof__Batch *batch);
/* Once the totals are known. It sets the profile's `unsampled_...` fields. */
void unsampled_report(struct profile *profile);
/* Whether it is one of those that stand for that time. */
bool sample_is_unsampled(const struct profile *profile, const struct profile_sample *sample);
