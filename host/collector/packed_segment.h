/*
 * Holds a segment's frames and stacks between its batches, in a third of the memory. An agent sends
 * a batch every few seconds, so of a thousand segments hardly any is in use at one time.
 */
#pragma once

#include "proto/segment.h"

/* Starts as all zeros. */
struct packed_segment {
    struct buffer frames, stacks;
    size_t frame_count, stack_count;
};

/* Empties the segment's two tables. It cannot be used until packed_segment_unpack(). */
void packed_segment_pack(struct packed_segment *packed, struct segment *segment);
/* Readies the segment to take this batch. */
void packed_segment_unpack(struct packed_segment *packed, struct segment *segment,
                           const Virtprof__Batch *batch);

size_t packed_segment_memory(const struct packed_segment *packed);
void packed_segment_release(struct packed_segment *packed);
