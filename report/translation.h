/* Batches into a profile: from the numbers that a segment gives things to the profile's. */
#pragma once

#include "report/profile.h"

/* Starts as all zeros, and must be released whenever its segment starts again. */
struct translation {
    ARRAY(uint32_t) modules, threads, frames, stacks;
};

void translation_release(struct translation *translation);

/* A store knows the guest's real name, and its host. With NULL, it goes by its hostname. */
uint32_t translate_machine(struct profile *profile, const Virtprof__Machine *machine,
                           const char *name, const char *host);

/* A batch's samples in sum, for a loader that keeps its header without its tracks. */
struct ticks {
    uint64_t used, stolen; /* weights */
    uint64_t stolen_samples;
};

struct ticks ticks_in(const Virtprof__Batch *batch);

/*
 * Adds all of a batch but its samples: its coverage, clocks, losses and notes. It sets `sampling`,
 * and returns whether the filter can want any of the samples.
 */
bool translate_header(struct profile *profile, uint32_t guest, const Virtprof__Batch *batch,
                      int64_t start, struct ticks ticks, uint32_t *sampling);
/* Adds the batch that `segment` took last, as one that began at `start`. */
void translate_batch(struct translation *translation, struct profile *profile, uint32_t guest,
                     const struct segment *segment, const Virtprof__Batch *batch, int64_t start);
