/*
 * Thinning. A thinned row goes to its day's archived partition, and readers pass over the batches
 * that it stands for. Rows cannot be deleted one by one, so the room comes back a day at a time:
 * first the day is closed, which sends late batches to the archived partition too, and once thinned
 * rows stand for all that the other one has, that is dropped.
 */
#include "common/text.h"
#include "host/clickhouse/clickhouse_store.h"

/* A search that finds nothing may have read many rows, so the longer it took, the rarer. */
#define REST_FACTOR 20
/* After a search that has listed hours in vain, since the next will have them read again. */
#define LONG_REST (10 * MINUTE)

uint32_t clickhouse_first_open_day(struct http_client *client, int64_t closed_for)
{
    return client_number(
        client, NULL,
        "SELECT toUInt64(max(until)) FROM closed_days WHERE %s closed_at + %" PRId64
        " <= toUInt32(now())",
        closed_for ? "" : "1 OR", closed_for / SECOND);
}

/* Adds the hours in which a host has batches that no thinned row stands for. */
static void find_unthinned(struct http_client *client, uint32_t day, const char *host,
                           int64_t before, struct store_hours *hours)
{
    AUTO(buffer) struct buffer name = {0};
    AUTO(intern) struct intern listed = {0};
    struct cursor last_run = {0};
    uint64_t thinned_until = 0;

    put_text(&name, host);

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES({"hosts", "host String", &name}),
        "SELECT guest, run, number, thinned, start_ns FROM batch_sums WHERE day = %" PRIu32
        " AND guest GLOBAL IN (SELECT guest FROM run_days WHERE day = %" PRIu32
        " AND host IN hosts)"
        " AND (thinned > 0 OR host IN hosts)"
        " ORDER BY guest, run, toUInt64(number - greatest(thinned, 1)), thinned DESC",
        day, day);

    while (client_next(client, &reply)) {
        size_t first = reply.rows.at;
        AUTO_FREE char *guest = take_text(&reply.rows);

        take_key(&reply.rows);

        struct cursor run = cursor_over(reply.rows.bytes + first, reply.rows.at - first);
        uint64_t number = cursor_u64(&reply.rows);
        bool is_thinned = cursor_u32(&reply.rows), is_new;
        int64_t hour = (int64_t)(cursor_u64(&reply.rows) / HOUR * HOUR);

        thinned_until = bytes_equal(run, last_run) ? thinned_until : 0;
        last_run = run;
        if (is_thinned)
            thinned_until = MAX(thinned_until, number);
        if (number <= thinned_until || hour >= before)
            continue;

        AUTO_FREE char *key = text_format("%" PRId64 " %s", hour, guest);

        intern_add(&listed, key, strlen(key), &is_new);
        if (is_new)
            store_hours_add(hours, guest, hour);
    }
}

/* Readers need none of these rows by now, so it may stop anywhere. */
static void drop_batches(struct http_client *client, uint32_t day)
{
    AUTO_FREE char *whole = text_format("%" PRIu32, day);
    AUTO_FREE char *unarchived = text_format("%" PRIu32 "-0", day);

    clickhouse_drop_partition(client, "pooled_sums", whole);
    clickhouse_drop_partition(client, "rollup_sums", whole);
    clickhouse_drop_partition(client, "dictionaries", unarchived);
    clickhouse_drop_partition(client, "batch_sums", unarchived);
}

/* A collector thins its own host's batches, and those of hosts that have none. */
static void search_day(struct http_client *client, uint32_t day, const char *own_host,
                       int64_t before, bool can_be_dropped, struct store_hours *hours)
{
    AUTO(buffer) struct buffer name = {0};
    AUTO(store_hours) struct store_hours others = {0};

    put_text(&name, own_host);

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES({"hosts", "host String", &name}),
        "SELECT host, host IN hosts OR host NOT IN (SELECT host FROM collectors) AS is_ours"
        " FROM (SELECT DISTINCT host FROM run_days WHERE day = %" PRIu32 ") ORDER BY is_ours DESC",
        day);

    while (!hours->list.count && !others.list.count && client_next(client, &reply)) {
        AUTO_FREE char *host = take_text(&reply.rows);

        if (cursor_u8(&reply.rows))
            find_unthinned(client, day, host, before, hours);
        else if (can_be_dropped)
            find_unthinned(client, day, host, INT64_MAX, &others);
    }
    if (can_be_dropped && !hours->list.count && !others.list.count)
        drop_batches(client, day);
}

bool clickhouse_list_unthinned(struct store *base, const char *host, int64_t before,
                               struct store_hours *hours, struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);
    struct http_client *client = &store->client;
    int64_t began = clock_monotonic();
    uint32_t whole_days = MIN(MAX(before, 0), clock_wall()) / DAY;

    if (began < store->next_thinning)
        return true;
    /* What cannot be thinned must not hold up later days. */
    store->thinning_day += store->awaits_thinning;
    store->has_passed_a_day |= store->awaits_thinning;
    if (clickhouse_first_open_day(client, 0) < whole_days)
        client_execute(client, NULL,
                       "INSERT INTO closed_days SELECT toUInt32(%" PRIu32 "), toUInt32(now())",
                       whole_days);

    uint32_t first_kept = clickhouse_first_open_day(client, CLOSING_TIME);
    uint32_t first_day = MAX(store->thinning_day, clickhouse_horizon(client));
    AUTO(result_set)
    struct result_set reply =
        client_select(client, NULL,
                      "SELECT day, min(is_archived) FROM batch_sums WHERE " IN_DAYS
                      " AND thinned = 0 GROUP BY day ORDER BY day",
                      first_day, whole_days);

    while (!hours->list.count && client_next(client, &reply)) {
        uint32_t day = store->thinning_day = cursor_u32(&reply.rows);
        bool was_dropped = cursor_u8(&reply.rows);

        search_day(client, day, host, before, !was_dropped && day < MIN(first_kept, whole_days),
                   hours);
    }
    store->awaits_thinning = hours->list.count;
    if (!hours->list.count) {
        store->next_thinning = began + MAX(REST_FACTOR * (clock_monotonic() - began),
                                           store->has_passed_a_day ? LONG_REST : 0);
        store->thinning_day = 0;
        store->has_passed_a_day = false;
    }
    return client_end(client, error);
}
