/* Opening a store in ClickHouse, and what it knows of guests and runs. */
#include "host/clickhouse/clickhouse_store.h"

#include "common/file.h"

#define IDS_AT_ONCE 32 /* what file_read_random() gives */

static struct store *clickhouse_open(const char *location, enum store_access access,
                                     struct error *error)
{
    struct clickhouse_store *clickhouse = NEW(struct clickhouse_store);
    AUTO(store) struct store *store = &clickhouse->base;

    store->backend = &clickhouse_backend;
    if (!client_open(&clickhouse->client, location, error))
        return NULL;
    clickhouse_prepare(&clickhouse->client, access);
    return client_end(&clickhouse->client, error) ? TAKE(store) : NULL;
}

static void clickhouse_close(struct store *base)
{
    struct clickhouse_store *store = clickhouse_of(base);

    client_release(&store->client);
    rollup_release(store);
    free(store->known_keys);
    free(store);
}

void clickhouse_draw_ids(struct http_client *client, uint64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i += IDS_AT_ONCE)
        if (!file_read_random(ids + i, MIN(count - i, IDS_AT_ONCE) * sizeof(*ids)))
            client_fail(client, "cannot be written without random numbers", "allow getrandom()");
}

static bool clickhouse_find_run(struct store *store, const char *guest, const uint8_t *run_id,
                                uint64_t first, uint64_t last, struct store_run *run,
                                struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;
    AUTO(buffer) struct buffer wanted = {0};
    const struct external_table *tables =
        EXTERNAL_TABLES({"wanted", "guest String, run FixedString(16)", &wanted});

    put_text(&wanted, guest);
    buffer_append(&wanted, run_id, RUN_ID_SIZE);

    AUTO(result_set)
    struct result_set summary = client_select(client, tables,
                                              "SELECT maxMerge(highest), argMaxMerge(last_offset)"
                                              " FROM runs WHERE (guest, run) IN wanted");

    run->highest_batch = cursor_u64(&summary.rows);
    run->clock_offset = (int64_t)cursor_u64(&summary.rows);
    if (summary.rows.failed)
        client_damaged(client);

    /* A batch that is stored, but is not yet in `runs`, has no receipt: it should be sent again. */
    last = MIN(last, run->highest_batch);
    if (MAX(first, 1) > last)
        return client_end(client, error);

    AUTO(result_set)
    struct result_set receipts = client_select(
        client, tables,
        "SELECT number, fingerprint FROM batches WHERE (guest, run) IN wanted"
        " AND number BETWEEN %" PRIu64 " AND %" PRIu64 " ORDER BY number, piece LIMIT 1 BY number",
        first, last);

    while (client_next(client, &receipts)) {
        uint64_t number = cursor_u64(&receipts.rows);

        ARRAY_PUSH(&run->receipts,
                   (struct store_receipt){number, .fingerprint = cursor_u64(&receipts.rows)});
    }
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
                      "SELECT DISTINCT guest FROM runs WHERE run IN wanted ORDER BY guest");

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
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT guest, minMerge(first_ns), maxMerge(last_ns), argMaxMerge(last_description)"
        " FROM runs WHERE is_sampled = 1 AND day >= %" PRIu32 " GROUP BY guest ORDER BY guest",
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
    rollup_make(clickhouse_of(store), true);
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
};
