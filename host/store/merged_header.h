/* What a thinned row says besides its samples: its batches' clocks, CPU times, losses and notes. */
#pragma once

#include "common/map.h"
#include "host/store/row.h"
#include "host/store/row_details.h"

struct merged_header;

/* For batches like this one, which is not yet added. */
struct merged_header *merged_header_new(const Virtprof__RowDetails *first);
void merged_header_free(struct merged_header *merged);
size_t merged_header_memory(const struct merged_header *merged);

/* Whether the batch was sampled as the first was, and there is room for it. */
bool merged_header_takes(const struct merged_header *merged, const Virtprof__RowDetails *details);
/* After overlap_end(), which has cut its clocks. `left_out` is how many of its samples were. */
void merged_header_add(struct merged_header *merged, struct profile *profile,
                       const struct batch_header *header, const Virtprof__RowDetails *details,
                       uint64_t left_out);
/* Once the profile has had every batch. Appends to the row's details. */
void merged_header_finish(struct merged_header *merged, struct profile *profile,
                          const struct map *process_keys, struct row *row);
