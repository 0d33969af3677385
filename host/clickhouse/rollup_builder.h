/*
 * Sums packed rows into rollups, by their ids alone.
 *
 * A run's rollup is two lists of sections. Its outline has the summed headers, and each thread's
 * totals; but the stacks of used samples, which take most room, are in the other list. A pooled
 * rollup has those for several runs, as sections whose sums are stacks and no more.
 */
#pragma once

#include "host/clickhouse/packed_sums.h"

struct rollup_builder;

struct rollup_builder *rollup_builder_new(void);
void rollup_builder_free(struct rollup_builder *builder);
DEFINE_AUTO(rollup_builder)

/* Takes a run's batches in order. */
void rollup_builder_add(struct rollup_builder *builder, int64_t start, struct section batch);
/* These two append strings, and start afresh. False if any batch was damaged. */
bool rollup_builder_finish_run(struct rollup_builder *builder, bool is_pooled, struct buffer *out);
bool rollup_builder_finish_pool(struct rollup_builder *builder, struct buffer *out);
