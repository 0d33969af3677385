/* One CPU's ring buffer, read in place. */
#pragma once

#include "agent/perf/perf_record.h"

struct ring;

/* Maps `size` bytes, a power of two, of the event `fd`, and takes `fd`. Failure is in errno. */
struct ring *ring_new(int fd, size_t size, uint64_t sample_type);
void ring_free(struct ring *ring);
int ring_fd(const struct ring *ring);

/*
 * The oldest record, or NULL if there is none. It stays the same until ring_pop(). After a
 * malformed header, all that the ring holds is one record of the type 0.
 */
const struct perf_record *ring_peek(struct ring *ring);
void ring_pop(struct ring *ring);
/* When it was last found full, or 0. It tells of a loss only with its next record. */
int64_t ring_last_full(const struct ring *ring);

/*
 * If the ring is filling up, moves its records to a reserve of up to `limit` bytes, from which
 * they are then read first. That ends the life of a record that was peeked at.
 */
void ring_spill(struct ring *ring, size_t limit);
