/*
 * The samples of a thinned row. They keep their functions, process names, labels, kinds and most
 * attributes. They give up what makes rows differ most: PIDs, threads, addresses and lines.
 */
#pragma once

#include "common/map.h"
#include "host/store/row.h"
#include "host/store/row_details.h"

struct merged_samples;

/*
 * A thinned process is all that have one name and the same labels. It has no PID, and in the place
 * of its start it has this key. `process_keys` gets it, by the profile's number for each process.
 */
uint64_t thinned_process_key(const struct map *process_keys, uint32_t process);

/* Both arguments must outlast it. */
struct merged_samples *merged_samples_new(struct row *row, struct map *process_keys);
void merged_samples_free(struct merged_samples *merged);
/* Besides the row's. */
size_t merged_samples_memory(const struct merged_samples *merged);

/* Between overlap_begin() and overlap_end(). */
void merged_samples_add(struct merged_samples *merged, struct profile *profile,
                        const struct batch_header *header, const struct row *batch,
                        const Virtprof__RowDetails *details);
/* Settles the row's sums, and appends its threads to its details. */
void merged_samples_finish(struct merged_samples *merged);
