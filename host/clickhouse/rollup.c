/* Summing a guest's batches in a slot that has passed. A missing rollup costs only time. */
#include "common/hash.h"
#include "common/text.h"
#include "host/clickhouse/query_plan.h"

#define STALE_SLOT_LIMIT 200000
/* A slot is due when it has been over, and has got no batch, for so long. */
#define QUIET (30 * SECOND)
/* How long acknowledgements may be kept waiting before another statement is begun. */
#define TIMEOUT (500 * MILLISECOND)
#define GUESTS_AT_ONCE 16
/* Fewer chunks are not worth a rollup. */
#define FEWEST_CHUNKS 3

struct stale_slot {
    char *guest;
    enum rollup_level level;
    int64_t start;
    int64_t due; /* by the wall clock */
};

static uint64_t key_of(const struct stale_slot *slot)
{
    return hash_bytes(slot->guest, strlen(slot->guest)) + slot_at(slot->level, slot->start);
}

static void stale_slot_free(struct stale_slot *slot)
{
    free(slot->guest);
    free(slot);
}

void rollup_note(struct clickhouse_store *store, const char *guest, int64_t time)
{
    for (enum rollup_level level = LEVEL_BATCH + 1; level < LEVELS; level++) {
        struct stale_slot like = {(char *)guest, level, time - time % level_span(level), 0};
        struct stale_slot *slot = map_get(&store->stale_slots, key_of(&like));

        if (!slot && store->stale_slots.count >= STALE_SLOT_LIMIT)
            return;
        if (!slot) {
            slot = duplicate(&like, sizeof(like));
            slot->guest = text_copy(guest);
            map_put(&store->stale_slots, key_of(slot), slot);
        }
        slot->due = MAX(clock_wall(), slot->start + level_span(level)) + QUIET;
    }
}

void rollup_release(struct clickhouse_store *store)
{
    MAP_EACH (entry, &store->stale_slots)
        stale_slot_free(entry->value);
    map_release(&store->stale_slots);
}

/* Plans the guests whose slot is worth a rollup, and gives a row with the members of each. */
static void plan_slot(struct http_client *client, const struct stale_slot *slot,
                      const struct buffer *guests, struct chunk_plan *plan, struct buffer *members)
{
    AUTO(array) chunk_list chunks = {0};
    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES({"guests", "guest String", guests}),
        "SELECT guest, groupArray(piece), groupArray(middle) FROM ("
        " SELECT guest, piece, intDiv(start_ns + end_ns, 2) AS middle FROM batches WHERE " IN_DAYS
        " AND guest IN guests AND samples > 0 AND middle >= %" PRId64
        " AND middle < %" PRId64 ONE_CHUNK_A_BATCH ") GROUP BY guest",
        DAYS(plan->days), slot->start, slot->start + level_span(slot->level));

    chunk_plan_find_rollups(plan, client, guests);
    while (client_next(client, &reply)) {
        AUTO_FREE char *guest = take_text(&reply.rows);
        struct cursor ids = cursor_slice(&reply.rows, cursor_uleb(&reply.rows) * sizeof(uint64_t));
        struct cursor times =
            cursor_slice(&reply.rows, cursor_uleb(&reply.rows) * sizeof(uint64_t));

        for (chunks.count = 0; cursor_left(&ids);) {
            int64_t time = (int64_t)cursor_u64(&times);

            ARRAY_PUSH(&chunks, (struct chunk){cursor_u64(&ids), slot_at(LEVEL_BATCH, time), time});
        }

        uint64_t sum = chunks_members(chunks.items, chunks.count);

        chunk_plan_shorten(plan, &chunks);
        if (chunks.count < FEWEST_CHUNKS)
            continue;
        chunk_plan_add(plan, guest, &chunks);
        put_text(members, guest);
        put_u64(members, sum);
    }
}

/* One statement makes the chunks of several guests, so their ids come from one random number. */
#define CHUNK_OF(guest) "sipHash64(concat('%016" PRIx64 "', " guest "))"

static void roll_up(struct http_client *client, const struct stale_slot *slot,
                    const struct buffer *guests)
{
    uint32_t day = slot->start / DAY;
    uint64_t number = slot_at(slot->level, slot->start), salt = 0;
    AUTO(chunk_plan) struct chunk_plan plan = {.days = {day, day}};
    AUTO(buffer) struct buffer members = {0};

    plan_slot(client, slot, guests, &plan, &members);
    if (!members.size)
        return;
    clickhouse_draw_ids(client, &salt, 1);
    /* clang-format off */
    client_execute(
        client, EXTERNAL_TABLES(PLAN_TABLES(&plan)),
        "INSERT INTO sums SELECT toUInt32(%" PRIu32 "), toUInt64(%" PRIu64 "), a, b,"
        " " CHUNK_OF("a") ", lane, c, d, e, f, g, h, i, j, k, l,"
        " all_stacks, all_counts, all_weights, m, o FROM ("
        " SELECT lane, groupArray(stack) AS all_stacks, groupArray(n) AS all_counts,"
        " groupArray(w) AS all_weights FROM ("
        "  SELECT lane, stack, sum(count) AS n, sum(weight) AS w FROM sums"
        "  ARRAY JOIN stacks AS stack, counts AS count, weights AS weight"
        "  PREWHERE " IN_PLAN " GROUP BY lane, stack"
        " ) GROUP BY lane"
        ") AS summed ALL INNER JOIN ("
        " SELECT lane, any(guest) AS a, min(time_ns) AS b, any(pool) AS c, any(source) AS d,"
        " any(kind) AS e, any(pid) AS f, any(tid) AS g, any(process_start) AS h,"
        " any(process_name) AS i, any(thread_name) AS j, sum(total_count) AS k,"
        " sum(total_weight) AS l, any(labels) AS m, any(attributes) AS o"
        " FROM sums PREWHERE " IN_PLAN " GROUP BY lane"
        ") AS described USING lane",
        day, number, salt, DAYS(plan.days), DAYS(plan.days));
    /* clang-format on */
    client_execute(client, EXTERNAL_TABLES({"made", "guest String, members UInt64", &members}),
                   "INSERT INTO rollups SELECT toUInt32(%" PRIu32 "), guest, toUInt64(%" PRIu64 "),"
                   " members, " CHUNK_OF("guest") " FROM made",
                   day, number, salt);
}

/* Lower levels first, since the higher are made from them. */
static int by_slot(const void *one, const void *other)
{
    const struct stale_slot *a = *(struct stale_slot *const *)one;
    const struct stale_slot *b = *(struct stale_slot *const *)other;

    return COMPARE(a->level, b->level) ?: COMPARE(a->start, b->start);
}

void rollup_make(struct clickhouse_store *store, bool all)
{
    AUTO(array) ARRAY(struct stale_slot *) due = {0};
    int64_t now = clock_wall(), deadline = all ? INT64_MAX : clock_monotonic() + TIMEOUT;

    MAP_EACH (entry, &store->stale_slots)
        if (all || ((struct stale_slot *)entry->value)->due <= now)
            ARRAY_PUSH(&due, entry->value);
    ARRAY_SORT(&due, by_slot);
    for (size_t first = 0, end = 0;
         first < due.count && !store->client.failed && clock_monotonic() < deadline; first = end) {
        AUTO(buffer) struct buffer guests = {0};

        while (end < MIN(due.count, first + GUESTS_AT_ONCE) &&
               by_slot(&due.items[first], &due.items[end]) == 0)
            put_text(&guests, due.items[end++]->guest);
        roll_up(&store->client, due.items[first], &guests);
        /* Also after a failure, which might come again at every commit. */
        for (size_t i = first; i < end; i++)
            stale_slot_free(map_remove(&store->stale_slots, key_of(due.items[i])));
    }
}
