/* Making rollups of slots and hours that have passed. A missing one costs only time. */
#include "common/log.h"
#include "host/clickhouse/rollup_builder.h"
#include "host/clickhouse/row_page.h"

#include <errno.h>

#define STALE_SLOT_LIMIT 20000
/* A slot is due when it has been over, and has got no batch, for so long. */
#define QUIET (30 * SECOND)
/* How long acknowledgements may be kept waiting before more guests are begun. */
#define TIMEOUT (500 * MILLISECOND)
#define GUESTS_AT_ONCE 64 /* and in a pooled rollup */
#define INSERT_SIZE (16 * MIB)
#define DAYS_SOUGHT 2

static const uint32_t spans[] = {1, SLOTS_AN_HOUR};

struct stale_slot {
    uint32_t span, slot;
    struct intern guests;
    uint32_t done; /* of those */
    int64_t due;   /* by the wall clock */
};

/* Rows on their way in. */
struct rollup_insert {
    struct http_client *client;
    struct rollup_builder *builder;
    struct buffer rollups, pooled;
};

static void rollup_insert_auto(struct rollup_insert *inserting)
{
    rollup_builder_free(inserting->builder);
    buffer_release(&inserting->rollups);
    buffer_release(&inserting->pooled);
}

static uint64_t key_of(uint32_t span, uint32_t slot)
{
    return (uint64_t)slot << 32 | span;
}

static void stale_slot_free(struct stale_slot *stale)
{
    intern_release(&stale->guests);
    free(stale);
}

static void note(struct clickhouse_store *store, const char *guest, uint32_t span, uint32_t slot)
{
    struct stale_slot *stale = map_get(&store->stale_slots, key_of(span, slot));

    if (!stale && store->stale_slots.count >= STALE_SLOT_LIMIT)
        return;
    if (!stale) {
        stale = NEW(struct stale_slot);
        stale->span = span;
        stale->slot = slot;
        map_put(&store->stale_slots, key_of(span, slot), stale);
    }

    uint32_t number = intern_add_text(&stale->guests, guest);

    stale->done = MIN(stale->done, number);
    stale->due = MAX(clock_wall(), (slot + span) * SLOT) + QUIET;
}

void rollup_note(struct clickhouse_store *store, const char *guest, int64_t time)
{
    TABLE_EACH (span, spans)
        note(store, guest, *span, time / SLOT / *span * *span);
}

void rollup_note_missing(struct clickhouse_store *store, const char *host)
{
    uint32_t first_day = MAX(clock_wall() / DAY, DAYS_SOUGHT) - (DAYS_SOUGHT - 1);
    AUTO(buffer) struct buffer name = {0};

    put_text(&name, host);
    TABLE_EACH (span, spans) {
        AUTO(result_set)
        struct result_set reply = client_select(
            &store->client, EXTERNAL_TABLES({"hosts", "host String", &name}),
            "SELECT DISTINCT guest, first FROM (SELECT guest, run, toUInt32(slot - slot %% %" PRIu32
            ") AS first, count() AS rows FROM batch_sums WHERE day >= %" PRIu32
            " AND thinned = 0 AND guest GLOBAL IN (SELECT guest FROM run_days WHERE host IN hosts)"
            " GROUP BY guest, run, first) WHERE (guest, run, first, rows) NOT IN ("
            "SELECT guest, run, slot, members FROM rollup_sums WHERE day >= %" PRIu32
            " AND span = %" PRIu32 ")",
            *span, first_day, first_day, *span);

        while (client_next(&store->client, &reply)) {
            AUTO_FREE char *guest = take_text(&reply.rows);

            note(store, guest, *span, cursor_u32(&reply.rows));
        }
    }
    MAP_EACH (entry, &store->stale_slots) {
        struct stale_slot *stale = entry->value;

        stale->due = (stale->slot + stale->span) * SLOT + QUIET;
    }
}

void rollup_release(struct clickhouse_store *store)
{
    MAP_EACH (entry, &store->stale_slots)
        stale_slot_free(entry->value);
    map_release(&store->stale_slots);
}

static void put_slot(struct buffer *out, struct rollup_ref rollup)
{
    put_u32(out, rollup.slot * SLOT / DAY);
    put_u32(out, rollup.span);
    put_u32(out, rollup.slot);
}

/* Plans to read only the runs that can have a rollup. */
static void plan_rollups(struct query_plan *plan, uint32_t span)
{
    for (size_t first = 0, count; first < plan->groups.count; first += count) {
        struct rollup_ref rollup = query_plan_rollup(plan, first, span);

        count = query_plan_span(plan, first, span);
        for (size_t i = first; i < first + count && !rollup.id; i++)
            plan->groups.items[i].reading = READS_NOTHING;
    }
}

/* What a host saw is not pooled: a profile keeps or drops that guest by guest. */
static void put_rollup(struct rollup_insert *inserting, const struct query_plan *plan, size_t first,
                       uint32_t span, struct buffer *pooled_ids)
{
    const struct slot_group *groups = plan->groups.items + first;
    struct rollup_ref rollup = query_plan_rollup(plan, first, span);
    struct buffer *out = &inserting->rollups;
    uint64_t rows = 0;

    for (size_t i = 0; i < query_plan_span(plan, first, span); i++)
        rows += groups[i].rows;
    put_slot(out, rollup);
    put_text(out, intern_key(&plan->guest_names, groups->guest));
    put_key(out, groups->run);
    put_u64(out, rows);
    put_u64(out, rollup.id);
    if (!rollup_builder_finish_run(inserting->builder, groups->is_sampled, out))
        client_damaged(inserting->client);
    if (groups->is_sampled)
        put_u64(pooled_ids, rollup.id);
}

static void put_pooled(struct rollup_insert *inserting, const struct stale_slot *stale,
                       const struct buffer *ids)
{
    struct buffer *out = &inserting->pooled;
    size_t size_before = out->size;

    if (!ids->size)
        return;
    put_slot(out, (struct rollup_ref){0, stale->span, stale->slot});
    put_u64(out, id_of_content(ids));
    buffer_append(out, ids->bytes, sizeof(uint64_t));
    put_bytes(out, ids->bytes, ids->size);
    if (!rollup_builder_finish_pool(inserting->builder, out))
        client_damaged(inserting->client);
    if (ids->size == sizeof(uint64_t)) /* it would only repeat that one */
        out->size = size_before;
}

static void roll_up(struct rollup_insert *inserting, struct stale_slot *stale)
{
    uint32_t day = stale->slot * SLOT / DAY;
    AUTO(query_plan)
    struct query_plan plan = {.days = {day, day},
                              .first_middle = stale->slot * SLOT,
                              .last_middle = (stale->slot + stale->span) * SLOT - 1,
                              .until = INT64_MAX};
    AUTO(row_page) struct row_page page = {.plan = &plan};
    AUTO(buffer) struct buffer pooled_ids = {0};
    const struct slot_group *first = NULL; /* of the run at hand */

    while (stale->done < stale->guests.count && plan.guest_names.count < GUESTS_AT_ONCE)
        intern_add_text(&plan.guest_names, intern_key(&stale->guests, stale->done++));
    query_plan_find_groups(&plan, inserting->client);
    plan_rollups(&plan, stale->span);
    while (row_page_next(&page, inserting->client)) {
        ARRAY_EACH (row, &page.rows) {
            if (first && !slot_groups_are_of_one_run(first, row->group))
                put_rollup(inserting, &plan, TAKE(first) - plan.groups.items, stale->span,
                           &pooled_ids);
            first = first ?: row->group;
            rollup_builder_add(inserting->builder, row->start, row->section);
        }
    }
    if (first)
        put_rollup(inserting, &plan, first - plan.groups.items, stale->span, &pooled_ids);
    put_pooled(inserting, stale, &pooled_ids);
}

static void insert(struct rollup_insert *inserting)
{
    client_insert(inserting->client, "rollup_sums", &inserting->rollups);
    client_insert(inserting->client, "pooled_sums", &inserting->pooled);
    inserting->rollups.size = inserting->pooled.size = 0;
}

static int latest_first(const void *one, const void *other)
{
    const struct stale_slot *a = *(struct stale_slot *const *)one;
    const struct stale_slot *b = *(struct stale_slot *const *)other;

    return COMPARE(b->slot + b->span, a->slot + a->span) ?: COMPARE(a->span, b->span);
}

/* A slot is not tried again after a failure, which might come at every commit. */
static void make(struct clickhouse_store *store, int64_t due_by, int64_t deadline)
{
    AUTO(array) ARRAY(struct stale_slot *) due = {0};
    AUTO(rollup_insert)
    struct rollup_insert inserting = {&store->client, .builder = rollup_builder_new()};

    MAP_EACH (entry, &store->stale_slots)
        if (((struct stale_slot *)entry->value)->due <= due_by)
            ARRAY_PUSH(&due, entry->value);
    ARRAY_SORT(&due, latest_first);
    for (size_t at = 0; at < due.count && !store->client.failed && clock_monotonic() < deadline;) {
        struct stale_slot *stale = due.items[at];

        roll_up(&inserting, stale);
        if (stale->done == stale->guests.count) {
            stale_slot_free(map_remove(&store->stale_slots, key_of(stale->span, stale->slot)));
            at++;
        }
        if (inserting.rollups.size >= INSERT_SIZE)
            insert(&inserting);
    }
    insert(&inserting);
}

void rollup_make_due(struct clickhouse_store *store)
{
    struct error problem;

    make(store, clock_wall(), clock_monotonic() + TIMEOUT);
    if (!client_end(&store->client, &problem)) {
        store->has_sought_rollups &= problem.code != EAGAIN;
        error_prefix(&problem, "cannot make a rollup, so some reports will be slower");
        log_retry(&problem);
    }
}

void rollup_make_all(struct clickhouse_store *store)
{
    make(store, INT64_MAX, INT64_MAX);
}
