/* Making the tables of docs/reference/storage.md, and checking those that are there. */
#include "host/clickhouse/clickhouse_store.h"

#include "common/text.h"

#define SCHEMA_VERSION 2
#define KEY "FixedString(16)"
#define BY_GUEST "sipHash64(guest)"
#define BY_KEY "sipHash64(key)"

/* A lookup reads at least so many rows, and the default of 8192 suits scans of narrow ones. */
#define GRANULARITY "256"

/* Version 1, which a new store is migrated from like any other. */
static const struct table_definition {
    const char *name, *columns, *engine, *sharding;
} tables[] = {
    /* First, because it marks the database as a store. */
    {"virtprof", "version UInt32, horizon UInt32", "ReplacingMergeTree ORDER BY (version, horizon)",
     "version"},
    {"batches",
     "day UInt32, guest String, run " KEY ", number UInt64, start_ns UInt64, end_ns UInt64,"
     " clock_offset Int64, fingerprint UInt64, digest UInt64, is_sampled UInt32, samples UInt64,"
     " piece UInt64, source " KEY ", description String, header String",
     "MergeTree PARTITION BY day ORDER BY (guest, run, number)", BY_GUEST},
    {"sums",
     "day UInt32, slot UInt64, guest String, time_ns UInt64, piece UInt64, lane " KEY ", pool " KEY
     ", source " KEY ", kind UInt32, pid UInt32, tid UInt32, process_start UInt64,"
     " process_name String, thread_name String, total_count UInt64, total_weight UInt64,"
     " stacks Array(" KEY "), counts Array(UInt64), weights Array(UInt64)",
     "MergeTree PARTITION BY day ORDER BY (slot, guest, time_ns)", BY_GUEST},
    {"rollups", "day UInt32, guest String, slot UInt64, members UInt64, piece UInt64",
     "MergeTree PARTITION BY day ORDER BY (guest, slot)", BY_GUEST},
    {"runs",
     "day UInt32, guest String, run " KEY ", is_sampled UInt32,"
     " first_ns AggregateFunction(min, UInt64), last_ns AggregateFunction(max, UInt64),"
     " highest AggregateFunction(max, UInt64),"
     " last_offset AggregateFunction(argMax, Int64, UInt64),"
     " last_description AggregateFunction(argMax, String, UInt64)",
     "AggregatingMergeTree PARTITION BY day ORDER BY (guest, run, is_sampled)", BY_GUEST},
    {"stacks",
     "day UInt32, key " KEY ", caller " KEY ", jump " KEY ", symbol " KEY
     ", address UInt64, depth UInt64",
     "ReplacingMergeTree PARTITION BY day ORDER BY key", BY_KEY},
    {"symbols",
     "day UInt32, key " KEY ", module_kind UInt32, path String, build_id String, name String",
     "ReplacingMergeTree PARTITION BY day ORDER BY key", BY_KEY},
    {"collectors", "host String, state String, seen_ns UInt64, retain_ns UInt64, max_size UInt64",
     "ReplacingMergeTree ORDER BY (host, state)", "sipHash64(host)"},
};

/* Each goes at the end of its table, so rows in RowBinary have them in this order. */
static const struct added_column {
    const char *table, *name, *type, *zero;
} added_columns[] = {
    {"symbols", "frame_kind", "UInt32", "toUInt32(0)"},
    {"symbols", "file", "String", "''"},
    {"stacks", "line", "UInt32", "toUInt32(0)"},
    {"sums", "labels", "String", "''"},
    {"sums", "attributes", "String", "''"},
};

char *clickhouse_added_columns(const struct http_client *client, const char *table,
                               const char *function)
{
    struct buffer text = {0};

    TABLE_EACH (column, added_columns) {
        if (!text_equal(column->table, table))
            continue;
        if (client->is_migrated)
            buffer_printf(&text, ", %s(%s)", function, column->name);
        else /* a server gives equal expressions once, unless they have names of their own */
            buffer_printf(&text, ", materialize(%s) AS no_%s", column->zero, column->name);
    }
    return buffer_text(&text);
}

/* A bit for each added column that the server's tables have, whose names end in `suffix`. */
static unsigned find_added_columns(struct http_client *client, const char *suffix)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL, "SELECT concat(table, '.', name) FROM system.columns WHERE database = '%s'",
        client->address.database);
    unsigned found = 0;

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);

        TABLE_EACH (column, added_columns) {
            AUTO_FREE char *wanted = text_format("%s%s.%s", column->table, suffix, column->name);

            found |= text_equal(name, wanted) << (column - added_columns);
        }
    }
    return found;
}

/* Each statement is atomic, and the next writer goes on where this one was stopped. */
static void add_columns(struct http_client *client, const char *suffix)
{
    unsigned found = find_added_columns(client, suffix);
    struct error failure;

    for (size_t i = 0; i < LENGTH(added_columns) && !client->failed; i++) {
        const struct added_column *column = &added_columns[i];

        if (found >> i & 1)
            continue;
        client_execute(client, NULL, "ALTER TABLE %s%s ADD COLUMN %s %s", column->table, suffix,
                       column->name, column->type);
        /* Another writer may have been quicker. */
        if (!client_end(client, &failure) && !(find_added_columns(client, suffix) >> i & 1)) {
            client->failed = true;
            client->failure = failure;
        }
    }
}

/* What one server has in the database. */
struct table_count {
    uint64_t tables;
    bool is_store, is_sharded;
};

static struct table_count count_tables(struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply =
        client_select(client, NULL,
                      "SELECT count(), countIf(name = 'virtprof'), countIf(name = 'virtprof_local')"
                      " FROM system.tables WHERE database = '%s'",
                      client->address.database);
    struct table_count found = {.tables = cursor_u64(&reply.rows)};

    found.is_store = cursor_u64(&reply.rows);
    found.is_sharded = cursor_u64(&reply.rows);
    if (reply.rows.failed || cursor_left(&reply.rows))
        client_damaged(client);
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

/* A statement reaches all of a cluster only through ZooKeeper, so a writer asks each server. */
static void check_cluster(struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT count(), uniqExact(shard_num) FROM system.clusters WHERE cluster = '%s'",
        client->address.cluster);
    uint64_t servers = cursor_u64(&reply.rows), shards = cursor_u64(&reply.rows);

    if (!servers)
        client_fail(client, "is on a server that knows no such cluster",
                    "name one of those in its table system.clusters");
    else if (servers != shards)
        client_fail(client, "is on a cluster that has replicas",
                    "define a cluster with one server for each shard");
    else if (servers != client->address.servers.count)
        client_fail(client, "is on a cluster whose servers are not those in the address",
                    "to write, list the HTTP port of every server, with commas between");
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

static void make_tables(struct http_client *client)
{
    const char *database = client->address.database, *cluster = client->address.cluster;
    const char *settings = durability(client);

    client_execute(client, NULL, "CREATE DATABASE IF NOT EXISTS `%s`", database);
    TABLE_EACH (table, tables) {
        client_execute(client, NULL,
                       "CREATE TABLE IF NOT EXISTS `%s`.%s%s (%s) ENGINE = %s"
                       " SETTINGS index_granularity = " GRANULARITY "%s",
                       database, table->name, cluster ? "_local" : "", table->columns,
                       table->engine, settings);
        if (cluster)
            client_execute(client, NULL,
                           "CREATE TABLE IF NOT EXISTS `%s`.%s (%s)"
                           " ENGINE = Distributed('%s', '%s', '%s_local', %s)",
                           database, table->name, table->columns, cluster, database, table->name,
                           table->sharding);
    }
}

static void refuse_other(struct http_client *client, struct table_count found)
{
    client_fail(client, found.tables ? "is a database of another program's" : "does not exist",
                found.tables ? "give --store another database"
                             : "check the database's name; 'collect' and 'import' make one");
}

/* Whether the server lacks any table. */
static bool check_server(struct http_client *client)
{
    struct table_count found = count_tables(client);
    bool is_sharded = client->address.cluster;

    if (found.tables && !found.is_store && !found.is_sharded)
        refuse_other(client, found);
    else if (found.tables && found.is_sharded != is_sharded)
        client_fail(client, is_sharded ? "was made without a cluster" : "was made on a cluster",
                    "write to it by the address that it was made with");
    if (is_sharded)
        check_cluster(client);
    return found.tables < LENGTH(tables) * (is_sharded ? 2 : 1);
}

static void prepare_to_write(struct http_client *client)
{
    size_t count = client->address.servers.count;
    bool lacks_tables = false;
    uint32_t horizon;

    for (client->server = 0; client->server < count; client->server++)
        lacks_tables |= check_server(client);
    for (client->server = 0; lacks_tables && client->server < count; client->server++)
        make_tables(client);
    client->server = 0;
    client->is_in_database = true;
    /* First, so that writers of version 1 stop before their rows no longer fit. */
    if (check_version(client, &horizon) < SCHEMA_VERSION)
        client_execute(client, NULL, "INSERT INTO virtprof VALUES (%d, 0)", SCHEMA_VERSION);
    /* A reader goes by the distributed tables, so those come last. */
    for (client->server = 0; client->address.cluster && client->server < count; client->server++)
        add_columns(client, "_local");
    for (client->server = 0; client->server < count; client->server++)
        add_columns(client, "");
    client->server = 0;
    client->is_migrated = true;
}

void clickhouse_prepare(struct http_client *client, enum store_access access)
{
    if (access != STORE_READ) {
        prepare_to_write(client);
        return;
    }

    struct table_count found = count_tables(client);

    if (!found.is_store)
        refuse_other(client, found);
    client->is_in_database = true;
    client->is_migrated = find_added_columns(client, "") == (1U << LENGTH(added_columns)) - 1;
}
