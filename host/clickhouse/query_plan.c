#include "host/clickhouse/query_plan.h"

#define LEVEL_SHIFT 56

int64_t level_span(enum rollup_level level)
{
    static const int64_t spans[LEVELS] = {10 * MINUTE, 10 * MINUTE, HOUR};

    return spans[level];
}

uint64_t slot_at(enum rollup_level level, int64_t time)
{
    return (uint64_t)level << LEVEL_SHIFT | time / level_span(level);
}

uint64_t chunks_members(const struct chunk *batches, size_t count)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += batches[i].id;
    return sum;
}

void chunk_plan_release(struct chunk_plan *plan)
{
    intern_release(&plan->members);
    ARRAY_RELEASE(&plan->rollups);
    intern_release(&plan->slots);
    buffer_release(&plan->chunk_rows);
    buffer_release(&plan->slot_rows);
    buffer_release(&plan->guest_rows);
}

void chunk_plan_find_rollups(struct chunk_plan *plan, struct http_client *client,
                             const struct buffer *guests)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES({"guests", "guest String", guests}),
        "SELECT members, piece, slot FROM rollups WHERE " IN_DAYS " AND guest IN guests",
        DAYS(plan->days));

    intern_release(&plan->members);
    plan->rollups.count = 0;
    while (client_next(client, &reply)) {
        uint64_t members = cursor_u64(&reply.rows), id = cursor_u64(&reply.rows);
        struct chunk rollup = {.id = id, .slot = cursor_u64(&reply.rows)};
        bool is_new;

        intern_add(&plan->members, &members, sizeof(members), &is_new);
        if (is_new)
            ARRAY_PUSH(&plan->rollups, rollup);
    }
}

/* Finds the chunk that stands for the most batches from the first on, and returns for how many. */
static size_t find_longest(const struct chunk_plan *plan, const struct chunk *batches, size_t count,
                           int64_t time_before, struct chunk *found)
{
    for (enum rollup_level level = LEVELS - 1; level > LEVEL_BATCH; level--) {
        uint64_t slot = slot_at(level, batches->time);
        int64_t step = plan->time_step;
        size_t size = 1;

        if (time_before >= 0 && slot_at(level, time_before) == slot)
            continue;
        while (size < count && slot_at(level, batches[size].time) == slot)
            size++;

        uint64_t members = chunks_members(batches, size);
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
    return COMPARE(((const struct chunk *)one)->time, ((const struct chunk *)other)->time);
}

void chunk_plan_shorten(const struct chunk_plan *plan, chunk_list *chunks)
{
    int64_t time_before = -1;
    size_t kept = 0;

    ARRAY_SORT(chunks, by_time);
    for (size_t at = 0; at < chunks->count;) {
        struct chunk found;

        at += find_longest(plan, chunks->items + at, chunks->count - at, time_before, &found);
        time_before = chunks->items[at - 1].time;
        chunks->items[kept++] = found;
    }
    chunks->count = kept;
}

void chunk_plan_add(struct chunk_plan *plan, const char *guest, const chunk_list *chunks)
{
    if (chunks->count)
        put_text(&plan->guest_rows, guest);
    ARRAY_EACH (chunk, chunks) {
        bool is_new;

        put_u64(&plan->chunk_rows, chunk->id);
        intern_add(&plan->slots, &chunk->slot, sizeof(chunk->slot), &is_new);
        if (is_new)
            put_u64(&plan->slot_rows, chunk->slot);
    }
}
