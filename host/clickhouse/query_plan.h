/* Which pieces a statement reads: one for each batch, or a rollup in the place of several. */
#pragma once

#include "host/clickhouse/clickhouse_store.h"

/* A slot is a stretch of time at one level. Slots begin at multiples of their span. */
enum level {
    LEVEL_BATCH,
    LEVEL_TEN_MINUTES,
    LEVEL_HOUR,
    LEVELS
};

int64_t level_span(enum level level);
uint64_t slot_at(enum level level, int64_t time);

struct piece {
    uint64_t id, slot;
    int64_t time;
};

typedef ARRAY(struct piece) piece_list;

/* Of one batch's pieces, every reader takes the same. */
#define ONE_PIECE_A_BATCH " ORDER BY guest, start_ns, piece LIMIT 1 BY guest, run, number"

/*
 * A rollup is known by the sum of its batches' ids. So it stands in for exactly the batches that it
 * was made from: once another arrives in its slot, nothing asks for it.
 */
uint64_t pieces_members(const struct piece *batches, size_t count);

/* Starts as all zeros. A local one can be declared AUTO(piece_plan). */
struct piece_plan {
    struct day_range days;
    int64_t time_step;
    struct intern members; /* numbers `rollups` */
    piece_list rollups;
    struct intern slots;
    struct buffer piece_rows, slot_rows, guest_rows;
};

void piece_plan_release(struct piece_plan *plan);
#define piece_plan_auto piece_plan_release

/* Fetches the rollups of some guests, given as rows, in the place of any that the plan had. */
void piece_plan_find_rollups(struct piece_plan *plan, struct client *client,
                             const struct buffer *guests);
/* Sorts one guest's batches by time, and swaps them for rollups where the time step allows. */
void piece_plan_shorten(const struct piece_plan *plan, piece_list *pieces);
void piece_plan_add(struct piece_plan *plan, const char *guest, const piece_list *pieces);

/* For a statement on `sums`: a condition, with the arguments DAYS(plan->days), and its tables. */
#define IN_PLAN IN_DAYS " AND slot IN slots AND guest IN guests AND piece IN pieces"
/* clang-format off */
#define PLAN_TABLES(plan)                            \
    {"slots", "slot UInt64", &(plan)->slot_rows},    \
    {"guests", "guest String", &(plan)->guest_rows}, \
    {"pieces", "piece UInt64", &(plan)->piece_rows}
/* clang-format on */
