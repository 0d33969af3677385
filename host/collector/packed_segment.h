/*
 * Holds a segment's frames and stacks between its batches, in a third of the memory. An agent sends
 * a batch every few seconds, so of a thousand segments hardly any is in use at one time.
 */
#pragma once

#include "proto/segment.h"

/* Starts as all zeros. */
struct shelf {
    struct buffer frames, stacks;
    size_t frame_count, stack_count;
};

/* Empties the segment's two tables. It cannot be used until shelf_restore(). */
void shelf_put_away(struct shelf *shelf, struct segment *segment);
/* Readies the segment to take this batch. */
void shelf_restore(struct shelf *shelf, struct segment *segment, const Virtprof__Batch *batch);

size_t shelf_memory(const struct shelf *shelf);
void shelf_release(struct shelf *shelf);
