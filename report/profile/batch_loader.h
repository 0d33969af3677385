/* Batches into a profile: from the numbers that a segment gives things to the profile's. */
#pragma once

#include "report/profile/batch_clocks.h"

/* Starts as all zeros, and must be released whenever its segment starts again. */
struct batch_loader {
    ARRAY(uint32_t) modules, threads, frames, stacks;
};

void batch_loader_release(struct batch_loader *loader);

/* A store knows the guest's real name, and its host. With NULL, it goes by its hostname. */
uint32_t batch_loader_add_machine(struct profile *profile, const Virtprof__Machine *machine,
                                  const char *name, const char *host);

/*
 * Adds all of a batch but its samples: its coverage, clocks, losses and notes. `header` comes with
 * its run, guest and start, and is completed. Returns whether the filter can want any samples.
 */
bool batch_loader_add_header(struct profile *profile, const Virtprof__Batch *batch,
                             struct ticks ticks, struct batch_header *header);
/* The header that batch_loader_add_header() is given. */
struct batch_header batch_header_of(const uint8_t *run_id, uint32_t guest, int64_t start);
/* Adds the batch that `segment` took last. `header` is as for batch_loader_add_header(). */
void batch_loader_add_batch(struct batch_loader *loader, struct profile *profile,
                            const struct segment *segment, const Virtprof__Batch *batch,
                            struct batch_header header);
