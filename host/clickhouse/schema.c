/* Making the tables of docs/reference/storage.md, and checking those that are there. */
#include "host/clickhouse/clickhouse_store.h"

#include "common/text.h"
#include "host/clickhouse/version_1.h"

#include <ctype.h>
#include <errno.h>

#define SCHEMA_VERSION 2
#define KEY "FixedString(16)"
#define BY_GUEST "sipHash64(guest)"
#define SECTION_COLUMNS \
    "description String, dictionary UInt64, parts UInt32, header String, sums String"

/* A lookup reads at least `granularity` rows, so the wider they are, the fewer. */
static const struct table_definition {
    const char *name, *columns, *engine, *keys, *sharding;
    unsigned granularity;
} tables[] = {
    /* First, because it marks the database as a store. */
    {"virtprof", "version UInt32, horizon UInt32", "ReplacingMergeTree",
     "ORDER BY (version, horizon)", "version", 256},
    {"batch_sums",
     "day UInt32, is_archived UInt8, guest String, slot UInt32, run " KEY ", number UInt64,"
     " thinned UInt32, start_ns UInt64, end_ns UInt64, monotonic_ns UInt64, clock_offset Int64,"
     " fingerprint UInt64, digest UInt64, receipts String, is_sampled UInt8, has_samples UInt8,"
     " steal_percent UInt8, size UInt32, host String, " SECTION_COLUMNS,
     "MergeTree", "PARTITION BY (day, is_archived) ORDER BY (guest, slot, run, number)", BY_GUEST,
     64},
    {"dictionaries",
     "day UInt32, is_archived UInt8, dictionary UInt64, part UInt32, entries String", "MergeTree",
     "PARTITION BY (day, is_archived) ORDER BY (dictionary, part)", "dictionary", 32},
    {"rollup_sums",
     "day UInt32, span UInt32, slot UInt32, guest String, run " KEY ", members UInt64, id UInt64,"
     " outline String, used String",
     "MergeTree", "PARTITION BY day ORDER BY (span, slot, guest)", BY_GUEST, 16},
    {"pooled_sums",
     "day UInt32, span UInt32, slot UInt32, id UInt64, first_rollup UInt64, rollups String, used "
     "String",
     "MergeTree", "PARTITION BY day ORDER BY (span, slot, id)", "id", 4},
    {"run_days",
     "day UInt32, guest String, run " KEY ", is_sampled UInt8, host String,"
     " first_ns AggregateFunction(min, UInt64), last_ns AggregateFunction(max, UInt64),"
     " longest_ns AggregateFunction(max, UInt64), highest AggregateFunction(max, UInt64),"
     " last_offset AggregateFunction(argMax, Int64, UInt64),"
     " last_description AggregateFunction(argMax, String, UInt64)",
     "AggregatingMergeTree", "PARTITION BY day ORDER BY (guest, run, is_sampled, host)", BY_GUEST,
     256},
    {"collectors", "host String, state String, seen_ns UInt64, retain_ns UInt64, max_size UInt64",
     "ReplacingMergeTree", "ORDER BY (host, state)", "sipHash64(host)", 256},
    {"closed_days", "until UInt32, closed_at UInt32", "ReplacingMergeTree",
     "ORDER BY (until, closed_at)", "until", 256},
};

/* What one server has in the database. */
struct table_count {
    uint64_t all, current;
    bool is_store, is_sharded, is_replicated, has_old;
};

static struct table_count count_tables(struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply =
        client_select(client, NULL, "SELECT name, engine FROM system.tables WHERE database = '%s'",
                      client->address.database);
    struct table_count found = {0};

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        AUTO_FREE char *engine = take_text(&reply.rows);
        bool is_local = text_ends_with(name, "_local"), is_current = false;

        if (is_local)
            name[strlen(name) - strlen("_local")] = '\0';
        TABLE_EACH (table, tables)
            is_current |= text_equal(name, table->name);
        TABLE_EACH (table, old_tables)
            found.has_old |= text_equal(name, *table);
        found.all++;
        found.current += is_current;
        found.is_store |= text_equal(name, tables->name) && !is_local;
        found.is_sharded |= text_equal(name, tables->name) && is_local;
        found.is_replicated |=
            text_equal(name, tables->name) && text_starts_with(engine, "Replicated");
    }
    return found;
}

/* Also shows that every shard is up. The version is 0 until all the tables are there. */
static uint32_t check_version(struct http_client *client, uint32_t *horizon)
{
    AUTO(result_set)
    struct result_set reply =
        client_select(client, NULL, "SELECT max(version), max(horizon) FROM virtprof");
    uint32_t version = cursor_u32(&reply.rows);

    *horizon = cursor_u32(&reply.rows);
    if (reply.rows.failed || cursor_left(&reply.rows))
        client_damaged(client);
    if (version > SCHEMA_VERSION)
        client_fail(client, "is from a newer virtprof", "upgrade virtprof");
    return version;
}

uint32_t clickhouse_horizon(struct http_client *client)
{
    uint32_t horizon;

    check_version(client, &horizon);
    return horizon;
}

const char *clickhouse_check_migrated(struct clickhouse_store *store)
{
    struct http_client *client = &store->client;
    uint32_t horizon;

    store->has_old_tables = store->has_old_tables && count_tables(client).has_old;
    if (!store->has_old_tables)
        return NULL;
    if (check_version(client, &horizon) < SCHEMA_VERSION)
        client_fail(client, "is of virtprof 0.1.0, and must be migrated first",
                    "stop its collectors of that version, and then start one of this version, or "
                    "run:\nvirtprof import STORE --store STORE");
    return "the store is still being migrated, so older samples are missing";
}

/* Where the server at hand stands in the cluster. */
struct cluster_place {
    uint64_t shard;
    uint64_t replicas; /* of each shard */
};

/* Not every cluster has ZooKeeper to pass a statement on, so a writer asks each server. */
static struct cluster_place check_cluster(struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT sum(size), min(size), max(size), toUInt64(maxIf(shard_num, is_own)) FROM ("
        " SELECT shard_num, count() AS size, max(is_local) AS is_own FROM system.clusters"
        " WHERE cluster = '%s' GROUP BY shard_num)",
        client->address.cluster);
    uint64_t servers = cursor_u64(&reply.rows), fewest = cursor_u64(&reply.rows);
    struct cluster_place place = {.replicas = cursor_u64(&reply.rows)};

    place.shard = cursor_u64(&reply.rows);
    if (!servers)
        client_fail(client, "is on a server that knows no such cluster",
                    "name one of those in its table system.clusters");
    else if (fewest != place.replicas)
        client_fail(client, "is on a cluster whose shards differ in their number of replicas",
                    "give each shard as many");
    else if (servers != client->address.servers.count)
        client_fail(client, "is on a cluster whose servers are not those in the address",
                    "to write, list the HTTP port of every server, with commas between");
    else if (place.replicas > 1 && !place.shard)
        client_fail(client, "is on a server that does not find itself in the cluster",
                    "in remote_servers, name it by an address of its own, and its own TCP port");
    return place;
}

/* Without this, a server that loses power may also lose inserts that it has confirmed. */
static const char *durability(struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT name FROM system.merge_tree_settings WHERE name = 'fsync_after_insert'");

    return client_next(client, &reply) ? ", fsync_after_insert = 1, fsync_part_directory = 1" : "";
}

static char *engine_of(const struct http_client *client, const struct table_definition *table,
                       struct cluster_place place)
{
    if (place.replicas < 2)
        return text_copy(table->engine);

    AUTO_FREE char *replica = text_copy(client->address.servers.items[client->server]);

    for (char *letter = replica; *letter; letter++)
        *letter = isalnum((unsigned char)*letter) ? *letter : '_';
    return text_format("Replicated%s('/virtprof/%s/%s/%" PRIu64 "/%s', '%s')", table->engine,
                       client->address.cluster, client->address.database, place.shard, table->name,
                       replica);
}

static void make_tables(struct http_client *client)
{
    const char *database = client->address.database, *cluster = client->address.cluster;
    const char *settings = durability(client);
    struct cluster_place place = cluster ? check_cluster(client) : (struct cluster_place){0};

    client_execute(client, NULL, "CREATE DATABASE IF NOT EXISTS `%s`", database);
    TABLE_EACH (table, tables) {
        AUTO_FREE char *engine = engine_of(client, table, place);

        client_execute(client, NULL,
                       "CREATE TABLE IF NOT EXISTS `%s`.%s%s (%s) ENGINE = %s %s"
                       " SETTINGS index_granularity = %u%s",
                       database, table->name, cluster ? "_local" : "", table->columns, engine,
                       table->keys, table->granularity, settings);
        if (cluster)
            client_execute(client, NULL,
                           "CREATE TABLE IF NOT EXISTS `%s`.%s (%s)"
                           " ENGINE = Distributed('%s', '%s', '%s_local', %s)",
                           database, table->name, table->columns, cluster, database, table->name,
                           table->sharding);
    }
}

void clickhouse_drop_partition(struct http_client *client, const char *table, const char *id)
{
    EACH_SERVER(client)
    client_execute(client, NULL, "ALTER TABLE %s%s DROP PARTITION ID '%s'", table,
                   client->address.cluster ? "_local" : "", id);
}

static void refuse_other(struct http_client *client, struct table_count found)
{
    client_fail(client, found.all ? "is a database of another program's" : "does not exist",
                found.all ? "give --store another database"
                          : "check the database's name; 'collect' and 'import' make one");
}

/* Whether the server lacks any table. A replica that is away is left to catch up by itself. */
static bool check_server(struct clickhouse_store *store, bool is_replica)
{
    struct http_client *client = &store->client;
    bool had_failed = client->failed, is_sharded = client->address.cluster;
    struct table_count found = count_tables(client);

    if (is_replica && client->failed && !had_failed && client->failure.code == EAGAIN) {
        client->failed = false;
        return false;
    }
    if (found.all && !found.is_store && !found.is_sharded)
        refuse_other(client, found);
    else if (found.all && found.is_sharded != is_sharded)
        client_fail(client, is_sharded ? "was made without a cluster" : "was made on a cluster",
                    "write to it by the address that it was made with");
    else if (found.all && is_replica && !found.is_replicated)
        client_fail(client, "was made without replicas, so new ones would not have its samples",
                    "take them out of the cluster again, and give them a database of their own");
    store->has_old_tables |= found.has_old;
    return found.current < LENGTH(tables) * (is_sharded ? 2 : 1);
}

static void prepare_to_write(struct clickhouse_store *store)
{
    struct http_client *client = &store->client;
    uint64_t replicas = client->address.cluster ? check_cluster(client).replicas : 1;
    AUTO_FREE char *majority = text_format("%" PRIu64, replicas / 2 + 1);
    bool lacks_tables = false;
    uint32_t horizon;

    if (replicas > 1)
        client_set(client, "insert_quorum", majority);
    EACH_SERVER(client)
    lacks_tables |= check_server(store, replicas > 1);
    if (lacks_tables)
        EACH_SERVER(client)
    make_tables(client);
    client->is_in_database = true;
    /* This stops the writers of version 1. */
    if (check_version(client, &horizon) < SCHEMA_VERSION)
        client_execute(client, NULL, "INSERT INTO virtprof VALUES (%d, 0)", SCHEMA_VERSION);
}

void clickhouse_prepare(struct clickhouse_store *store, enum store_access access)
{
    if (access != STORE_READ) {
        prepare_to_write(store);
        return;
    }

    struct table_count found = count_tables(&store->client);

    if (!found.is_store)
        refuse_other(&store->client, found);
    store->client.is_in_database = true;
    store->has_old_tables = found.has_old;
}
