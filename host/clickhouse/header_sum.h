/*
 * A rollup's headers. Consecutive batches share one wherever a profile gets the same from their sum
 * as from each, apart from when their clocks were read. Any other batch keeps its own.
 */
#pragma once

#include "common/intern.h"
#include "host/store/row_details.h"

/* Starts as all zeros, and is so again after header_sum_finish(). */
struct header_sum {
    Virtprof__RowDetails *details; /* NULL while it is empty */
    int64_t start, seams;
    uint64_t earlier_batches;
    struct intern processes; /* numbers those of its CPU times */
};

/* Appends the sum so far to `out` if this header cannot join it. False if the header is damaged. */
bool header_sum_add(struct header_sum *sum, const Virtprof__Sampling *sampling, int64_t start,
                    struct cursor packed, struct buffer *out);
void header_sum_finish(struct header_sum *sum, struct buffer *out);

/* Reads back one that was appended: sets its fields in `header`, and returns its packed details. */
struct cursor header_sum_take(struct cursor *headers, struct batch_header *header);
