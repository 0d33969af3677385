/* Opening a store in ClickHouse, and what it knows of guests and runs. */
#include "host/clickhouse/clickhouse_store.h"

#include "host/clickhouse/dictionary_builder.h"
#include "host/clickhouse/stored_run.h"

static struct store *clickhouse_open(const char *location, enum store_access access,
                                     struct error *error)
{
    struct clickhouse_store *clickhouse = NEW(struct clickhouse_store);
    AUTO(store) struct store *store = &clickhouse->base;

    store->backend = &clickhouse_backend;
    if (!client_open(&clickhouse->client, location, error))
        return NULL;
    clickhouse_prepare(clickhouse, access);
    /* A collector takes batches meanwhile. */
    if (clickhouse->has_old_tables && access == STORE_WRITE)
        clickhouse_migrate(clickhouse, INT64_MAX);
    return client_end(&clickhouse->client, error) ? TAKE(store) : NULL;
}

static void clickhouse_close(struct store *base)
{
    struct clickhouse_store *store = clickhouse_of(base);

    client_release(&store->client);
    rollup_release(store);
    migration_free(store->migration);
    ARRAY_EACH (builder, &store->dictionaries)
        dictionary_builder_free(*builder);
    ARRAY_RELEASE(&store->dictionaries);
    daily_quota_release(&store->quota);
    free(store);
}

/* `run_days` is written ahead of the batches, so it is believed only for days that were pruned. */
static bool clickhouse_find_run(struct store *store, const char *guest, const uint8_t *run_id,
                                uint64_t first, uint64_t last, struct store_run *run,
                                struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;
    AUTO(buffer) struct buffer wanted = {0};
    uint32_t horizon = clickhouse_horizon(client);

    put_text(&wanted, guest);
    put_key(&wanted, run_key(run_id));

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES(RUNS_TABLE(&wanted)),
        "SELECT max(top), argMax(its_offset, top) FROM ("
        " SELECT max(number) AS top, argMax(clock_offset, number) AS its_offset FROM batch_sums"
        " WHERE (guest, run) IN wanted_runs UNION ALL"
        " SELECT maxMerge(highest) AS top, argMaxMerge(last_offset) AS its_offset FROM run_days"
        " WHERE (guest, run) IN wanted_runs AND day < %" PRIu32 ")",
        horizon);

    run->highest_batch = cursor_u64(&reply.rows);
    run->clock_offset = (int64_t)cursor_u64(&reply.rows);
    if (reply.rows.failed)
        client_damaged(client);

    AUTO(stored_run)
    struct stored_run stored = stored_run_find(client, guest, run_key(run_id), MAX(first, 1),
                                               MIN(last, run->highest_batch));

    ARRAY_EACH (receipt, &stored.receipts)
        ARRAY_PUSH(&run->receipts, *receipt);
    return client_end(client, error);
}

static bool clickhouse_find_guests(struct store *store, const uint8_t *run_id, struct intern *names,
                                   struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;
    AUTO(buffer) struct buffer wanted = {0};

    buffer_append(&wanted, run_id, RUN_ID_SIZE);

    AUTO(result_set)
    struct result_set reply =
        client_select(client, EXTERNAL_TABLES({"wanted", "run FixedString(16)", &wanted}),
                      "SELECT DISTINCT guest FROM run_days WHERE run IN wanted ORDER BY guest");

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);

        intern_add_text(names, name);
    }
    return client_end(client, error);
}

static bool clickhouse_list_guests(struct store *store, struct store_guests *guests,
                                   struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;

    clickhouse_check_migrated(clickhouse_of(store));

    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT guest, minMerge(first_ns), maxMerge(last_ns), argMaxMerge(last_description)"
        " FROM run_days WHERE is_sampled = 1 AND day >= %" PRIu32 " GROUP BY guest ORDER BY guest",
        clickhouse_horizon(client));

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        int64_t start = (int64_t)cursor_u64(&reply.rows), end = (int64_t)cursor_u64(&reply.rows);

        if (!store_guests_add(guests, name, start, end, take_bytes(&reply.rows)))
            client_damaged(client);
    }
    return client_end(client, error);
}

static bool clickhouse_settle(struct store *store, struct error *error)
{
    rollup_make_all(clickhouse_of(store));
    return client_end(&clickhouse_of(store)->client, error);
}

const struct store_backend clickhouse_backend = {
    .open = clickhouse_open,
    .close = clickhouse_close,
    .append = clickhouse_append,
    .settle = clickhouse_settle,
    .find_run = clickhouse_find_run,
    .find_guests = clickhouse_find_guests,
    .query = clickhouse_query,
    .list_guests = clickhouse_list_guests,
    .prune = clickhouse_prune,
    .find_expiry = clickhouse_find_expiry,
    .list_unthinned = clickhouse_list_unthinned,
    .export_hour = clickhouse_export_hour,
    .replace = clickhouse_replace,
};
