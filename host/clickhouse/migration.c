/*
 * Migrating a store of version 1: its batches are read out and written in, a day at a time and the
 * latest first. A day is dropped from the old tables once all of it is in the new ones. A batch
 * that is written twice counts once, so this can be stopped anywhere, and several writers can do it
 * at once.
 */
#include "common/cli/number_format.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/progress.h"
#include "common/text.h"
#include "host/clickhouse/clickhouse_store.h"
#include "host/clickhouse/version_1.h"

#include <errno.h>

/* A day takes far less room than it did, but merges need some too. */
#define SHRINKAGE 4

struct old_hour {
    uint32_t guest, hour;
};

/* The day at hand. */
struct migration {
    uint32_t day;
    uint64_t days_left, rows; /* of that day, in `batches` */
    struct intern guests;
    ARRAY(struct old_hour) hours;
    size_t first, done; /* writers begin at different hours, and so share the work */
    struct old_stacks *stacks;
    struct progress_line progress;
};

void migration_free(struct migration *migration)
{
    if (!migration)
        return;
    intern_release(&migration->guests);
    ARRAY_RELEASE(&migration->hours);
    old_stacks_free(migration->stacks);
    progress_end(&migration->progress);
    free(migration);
}

static const char *local_suffix(const struct http_client *client)
{
    return client->address.cluster ? "_local" : "";
}

/* Older servers cannot say how much room they have. One that fills up refuses, and nothing is lost.
 */
static void check_space(struct http_client *client, uint32_t day)
{
    if (!client_number(client, NULL,
                       "SELECT count() FROM system.functions WHERE name = 'filesystemAvailable'"))
        return;
    EACH_SERVER(client)
    {
        uint64_t needed = client_number(client, NULL,
                                        "SELECT sum(bytes_on_disk) FROM system.parts WHERE active"
                                        " AND database = '%s' AND partition_id = '%" PRIu32 "'",
                                        client->address.database, day) /
                          SHRINKAGE;
        uint64_t available = client_number(client, NULL, "SELECT filesystemAvailable()");
        AUTO_FREE char *problem = text_format("cannot be migrated: a day of it needs %" PRIu64
                                              " MiB, and the server has %" PRIu64 " MiB free",
                                              needed / MIB + 1, available / MIB);

        if (available < needed)
            client_fail(
                client, problem,
                "make room there; the migration then goes on, and frees more than it takes");
    }
}

/* NULL if no day is left, and after a failure. */
static struct migration *begin_day(struct http_client *client)
{
    uint32_t horizon = clickhouse_horizon(client);
    AUTO(result_set)
    struct result_set days = client_select(
        client, NULL, "SELECT max(day), uniqExact(day) FROM batches WHERE day >= %" PRIu32,
        horizon);
    uint32_t day = cursor_u32(&days.rows);
    uint64_t days_left = cursor_u64(&days.rows);

    if (!days_left)
        return NULL;
    check_space(client, day);

    AUTO(result_set)
    struct result_set reply =
        client_select(client, NULL,
                      "SELECT guest, toUInt32(intDiv(start_ns + end_ns, %" PRId64
                      ")) AS hour, count() FROM batches"
                      " WHERE day = %" PRIu32 " GROUP BY guest, hour ORDER BY hour, guest",
                      2 * HOUR, day);
    struct migration *migration = NEW(struct migration);

    *migration = (struct migration){day, days_left, .stacks = old_stacks_new(day)};
    while (client_next(client, &reply)) {
        AUTO_FREE char *guest = take_text(&reply.rows);

        ARRAY_PUSH(&migration->hours, (struct old_hour){intern_add_text(&migration->guests, guest),
                                                        cursor_u32(&reply.rows)});
        migration->rows += cursor_u64(&reply.rows);
    }
    migration->first = hash_number(day) % MAX(migration->hours.count, 1);
    if (!client->failed)
        log_note("migrating the store from version 1: %" PRIu64
                 " day%s left, of which the latest has %s batches",
                 days_left, days_left == 1 ? "" : "s", format_count(migration->rows).text);
    return migration;
}

static void move_hour(struct clickhouse_store *store, struct migration *migration)
{
    struct old_hour next =
        migration->hours.items[(migration->first + migration->done) % migration->hours.count];
    AUTO(array) row_list rows = {0};

    version_1_read_hour(&store->client, migration->stacks,
                        intern_key(&migration->guests, next.guest), next.hour, &rows);
    clickhouse_insert(store, rows.items, rows.count);
    ARRAY_EACH (row, &rows)
        row_free(*row);
    migration->done++;
    if (progress_is_due(&migration->progress))
        log_status("migrating the store: %zu%% of this day",
                   100 * migration->done / migration->hours.count);
}

/* A commit of version 1 that was under way may have added to the day, which is then done again. */
static void finish_day(struct http_client *client, const struct migration *migration)
{
    AUTO_FREE char *id = text_format("%" PRIu32, migration->day);

    if (client_number(client, NULL, "SELECT count() FROM batches WHERE day = %s", id) !=
        migration->rows)
        return;
    TABLE_EACH (table, old_tables)
        clickhouse_drop_partition(client, *table, id);
}

/* What was pruned is still known, so that reports can say so, and imports leave it out. */
static void copy_pruned_runs(struct http_client *client)
{
    client_execute(
        client, NULL,
        "INSERT INTO run_days SELECT day, guest, run, toUInt8(is_sampled), '',"
        " minState(first), maxState(last), maxState(toUInt64(0)), maxState(top),"
        " argMaxState(its_offset, top), argMaxState(description, last) FROM ("
        " SELECT day, guest, run, is_sampled, minMerge(first_ns) AS first,"
        " maxMerge(last_ns) AS last, maxMerge(highest) AS top,"
        " argMaxMerge(last_offset) AS its_offset, argMaxMerge(last_description) AS description"
        " FROM runs WHERE day < %" PRIu32 " GROUP BY day, guest, run, is_sampled"
        ") GROUP BY day, guest, run, is_sampled",
        clickhouse_horizon(client));
}

static void drop_old_tables(struct http_client *client)
{
    TABLE_EACH (table, old_tables) {
        EACH_SERVER(client)
        {
            client_execute(client, NULL, "DROP TABLE IF EXISTS %s", *table);
            client_execute(client, NULL, "DROP TABLE IF EXISTS %s%s", *table, local_suffix(client));
        }
    }
}

/* Tables are dropped in order, so if any server lacks the first, the rest only wait for their turn.
 */
static bool has_old_batches(struct http_client *client)
{
    bool has_them = true;

    EACH_SERVER(client)
    has_them &= client_number(client, NULL,
                              "SELECT count() FROM system.tables WHERE database = '%s'"
                              " AND name = '%s'",
                              client->address.database, *old_tables) > 0;
    return has_them;
}

/* A server may also lack the tables because it has joined the cluster since they were made. */
static void check_none_left(struct http_client *client)
{
    uint32_t horizon = clickhouse_horizon(client);
    uint64_t parts = 0;

    EACH_SERVER(client)
    parts += client_number(client, NULL,
                           "SELECT count() FROM system.parts WHERE active AND database = '%s'"
                           " AND table = '%s%s' AND toUInt32OrZero(partition_id) >= %" PRIu32,
                           client->address.database, *old_tables, local_suffix(client), horizon);
    if (parts)
        client_fail(client, "cannot be migrated: a server of the cluster lacks its old tables",
                    "migrate with the servers that virtprof 0.1.0 had, and add shards afterwards");
}

static void take_step(struct clickhouse_store *store)
{
    struct http_client *client = &store->client;
    struct migration *migration = store->migration;

    if (migration && migration->done < migration->hours.count) {
        move_hour(store, migration);
        if (!client->failed)
            rollup_make_due(store);
    } else if (migration) {
        finish_day(client, migration);
        migration_free(TAKE(store->migration));
    } else {
        bool has_batches = has_old_batches(client);

        if (has_batches && (store->migration = begin_day(client)))
            return;
        if (has_batches)
            copy_pruned_runs(client);
        else
            check_none_left(client);
        drop_old_tables(client);
        store->has_old_tables = client->failed;
        if (!client->failed)
            log_note("the store has been migrated");
    }
}

/* A failure may only mean that another writer has finished, so the first is forgiven. */
void clickhouse_migrate(struct clickhouse_store *store, int64_t deadline)
{
    struct http_client *client = &store->client;

    for (bool is_retry = false;
         store->has_old_tables && !client->failed && clock_monotonic() < deadline;) {
        take_step(store);
        if (!client->failed)
            continue;
        migration_free(TAKE(store->migration)); /* what it has of stacks may be incomplete */
        client->failed = is_retry || client->failure.code == EAGAIN;
        is_retry = true;
    }
}
