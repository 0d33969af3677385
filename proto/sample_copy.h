/* Copies samples from batches that have been read into one that is being written. */
#pragma once

#include "common/map.h"
#include "proto/batch_writer.h"

/* Starts with its first field alone, and serves for one segment of that writer's. */
struct sample_copier {
    struct batch_writer *writer;

    uint64_t source_segment;
    struct map threads, frames, stacks; /* the new numbers, each plus 1 */
};

void sample_copier_release(struct sample_copier *copier);
#define sample_copier_auto sample_copier_release

/* A place in a batch that its segment has taken. It starts with those two alone. */
struct sample_reader {
    const struct segment *segment;
    const Virtprof__Batch *batch;

    const Virtprof__Track *track;
    size_t tracks_begun, sample;
    int64_t time; /* on the monotonic clock */
};

/* Moves to the next sample, or the first. */
bool sample_reader_next(struct sample_reader *reader);
const struct segment_thread *sample_reader_thread(const struct sample_reader *reader);
const char *sample_reader_attributes(const struct sample_reader *reader);
/* Its stack's innermost frame, or NULL. */
const struct segment_frame *sample_reader_leaf(const struct sample_reader *reader);

/* It points into the segment. */
struct frame_description segment_describe_frame(const struct segment *segment,
                                                const struct segment_frame *frame);

/* For batch_writer_add(). Without `copies_stack`, the stack is left for the caller to set. */
struct sample_description sample_copy(struct sample_copier *copier,
                                      const struct sample_reader *reader, bool copies_stack);
