/* Which chunks a statement reads: one for each batch, or a rollup in the place of several. */
#pragma once

#include "host/clickhouse/clickhouse_store.h"

/* A slot is a stretch of time at one level. Slots begin at multiples of their span. */
enum rollup_level {
    LEVEL_BATCH,
    LEVEL_TEN_MINUTES,
    LEVEL_HOUR,
    LEVELS
};

int64_t level_span(enum rollup_level level);
uint64_t slot_at(enum rollup_level level, int64_t time);

struct chunk {
    uint64_t id, slot;
    int64_t time;
};

typedef ARRAY(struct chunk) chunk_list;

/* Of one batch's chunks, every reader takes the same. */
#define ONE_CHUNK_A_BATCH " ORDER BY guest, start_ns, piece LIMIT 1 BY guest, run, number"

/*
 * A rollup is known by the sum of its batches' ids. So it stands in for exactly the batches that it
 * was made from: once another arrives in its slot, nothing asks for it.
 */
uint64_t chunks_members(const struct chunk *batches, size_t count);

/* Starts as all zeros. A local one can be declared AUTO(chunk_plan). */
struct chunk_plan {
    struct day_range days;
    int64_t time_step;
    struct intern members; /* numbers `rollups` */
    chunk_list rollups;
    struct intern slots;
    struct buffer chunk_rows, slot_rows, guest_rows;
};

void chunk_plan_release(struct chunk_plan *plan);
#define chunk_plan_auto chunk_plan_release

/* Fetches the rollups of some guests, given as rows, in the place of any that the plan had. */
void chunk_plan_find_rollups(struct chunk_plan *plan, struct http_client *client,
                             const struct buffer *guests);
/* Sorts one guest's batches by time, and swaps them for rollups where the time step allows. */
void chunk_plan_shorten(const struct chunk_plan *plan, chunk_list *chunks);
void chunk_plan_add(struct chunk_plan *plan, const char *guest, const chunk_list *chunks);

/* For a statement on `sums`: a condition, with the arguments DAYS(plan->days), and its tables. */
#define IN_PLAN IN_DAYS " AND slot IN slots AND guest IN guests AND piece IN pieces"
/* clang-format off */
#define PLAN_TABLES(plan)                            \
    {"slots", "slot UInt64", &(plan)->slot_rows},    \
    {"guests", "guest String", &(plan)->guest_rows}, \
    {"pieces", "piece UInt64", &(plan)->chunk_rows}
/* clang-format on */
