#include "host/clickhouse/query_plan.h"

#define LEVEL_SHIFT 56

int64_t level_span(enum level level)
{
    static const int64_t spans[LEVELS] = {10 * MINUTE, 10 * MINUTE, HOUR};

    return spans[level];
}

uint64_t slot_at(enum level level, int64_t time)
{
    return (uint64_t)level << LEVEL_SHIFT | time / level_span(level);
}

uint64_t pieces_members(const struct piece *batches, size_t count)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += batches[i].id;
    return sum;
}

void piece_plan_release(struct piece_plan *plan)
{
    intern_release(&plan->members);
    ARRAY_RELEASE(&plan->rollups);
    intern_release(&plan->slots);
    buffer_release(&plan->piece_rows);
    buffer_release(&plan->slot_rows);
    buffer_release(&plan->guest_rows);
}

void piece_plan_find_rollups(struct piece_plan *plan, struct client *client,
                             const struct buffer *guests)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, ATTACH({"guests", "guest String", guests}),
        "SELECT members, piece, slot FROM rollups WHERE " IN_DAYS " AND guest IN guests",
        DAYS(plan->days));

    intern_release(&plan->members);
    plan->rollups.count = 0;
    while (client_next(client, &reply)) {
        uint64_t members = cursor_u64(&reply.rows), id = cursor_u64(&reply.rows);
        struct piece rollup = {.id = id, .slot = cursor_u64(&reply.rows)};
        bool is_new;

        intern_add(&plan->members, &members, sizeof(members), &is_new);
        if (is_new)
            ARRAY_PUSH(&plan->rollups, rollup);
    }
}

/* Finds the piece that stands for the most batches from the first on, and returns for how many. */
static size_t find_longest(const struct piece_plan *plan, const struct piece *batches, size_t count,
                           int64_t time_before, struct piece *found)
{
    for (enum level level = LEVELS - 1; level > LEVEL_BATCH; level--) {
        uint64_t slot = slot_at(level, batches->time);
        int64_t step = plan->time_step;
        size_t size = 1;

        if (time_before >= 0 && slot_at(level, time_before) == slot)
            continue;
        while (size < count && slot_at(level, batches[size].time) == slot)
            size++;

        uint64_t members = pieces_members(batches, size);
        uint32_t number = intern_find(&plan->members, &members, sizeof(members));

        if (number != INTERN_NONE &&
            (!step || batches->time / step == batches[size - 1].time / step)) {
            *found = plan->rollups.items[number];
            return size;
        }
    }
    *found = *batches;
    return 1;
}

static int by_time(const void *one, const void *other)
{
    return COMPARE(((const struct piece *)one)->time, ((const struct piece *)other)->time);
}

void piece_plan_shorten(const struct piece_plan *plan, piece_list *pieces)
{
    int64_t time_before = -1;
    size_t kept = 0;

    ARRAY_SORT(pieces, by_time);
    for (size_t at = 0; at < pieces->count;) {
        struct piece found;

        at += find_longest(plan, pieces->items + at, pieces->count - at, time_before, &found);
        time_before = pieces->items[at - 1].time;
        pieces->items[kept++] = found;
    }
    pieces->count = kept;
}

void piece_plan_add(struct piece_plan *plan, const char *guest, const piece_list *pieces)
{
    if (pieces->count)
        put_text(&plan->guest_rows, guest);
    ARRAY_EACH (piece, pieces) {
        bool is_new;

        put_u64(&plan->piece_rows, piece->id);
        intern_add(&plan->slots, &piece->slot, sizeof(piece->slot), &is_new);
        if (is_new)
            put_u64(&plan->slot_rows, piece->slot);
    }
}
