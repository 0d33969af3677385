#include "host/clickhouse/http_client.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/wait.h"
#include "host/clickhouse/http_transfer.h"

#include <stdarg.h>
#include <stdio.h>

#define QUORUM_LIMIT (20 * SECOND)
#define QUORUM_PAUSE (50 * MILLISECOND)

/*
 * With another value, an insert could be confirmed before it is stored, or an answer be stale or
 * partial. A server refuses settings that it does not know, so only those that differ are sent.
 */
static const struct {
    const char *name, *value;
} needed_settings[] = {
    {"insert_distributed_sync", "1"},
    {"parallel_distributed_insert_select", "0"}, /* only this server has the external tables */
    {"select_sequential_consistency", "1"},
    {"insert_quorum_parallel", "0"}, /* with which the last would promise nothing */
    /* That asks a replica only for the latest insert, and it may lack earlier ones. */
    {"max_replica_delay_for_distributed_queries", "1"},
    {"fallback_to_stale_replicas_for_distributed_queries", "0"},
    {"insert_quorum_timeout", "15000"},
    {"insert_deduplicate", "0"}, /* or a repeat of an insert that failed is taken as stored */
    {"async_insert", "0"},
    {"max_partitions_per_insert_block", "0"},
    {"skip_unavailable_shards", "0"},
    {"use_query_cache", "0"},
    {"empty_result_for_aggregation_by_empty_set", "0"},
    {"read_overflow_mode", "throw"},
    {"set_overflow_mode", "throw"},
    {"join_overflow_mode", "throw"},
    {"group_by_overflow_mode", "throw"},
    {"sort_overflow_mode", "throw"},
    {"timeout_overflow_mode", "throw"},
    {"result_overflow_mode", "throw"},
};

/* Asks the servers in turn while they are away. The first failure says most, unless it may pass. */
static enum failure_kind ask_servers(struct http_client *client, const struct request *request,
                                     struct result_set *reply)
{
    size_t count = client->is_pinned ? 1 : client->address.servers.count;
    enum failure_kind kind = FAILURE_AWAY;

    for (size_t i = 0; i < count; i++) {
        enum failure_kind next = http_transfer(client, request, reply);

        if (next == FAILURE_NONE || next == FAILURE_FINAL || client->is_pinned)
            return next;
        kind = next == FAILURE_BUSY ? next : kind;
        client->server = (client->server + 1) % count;
    }
    return kind;
}

/* Frees the request's SQL. Whatever is inserted twice counts once, so it may be sent again. */
static struct result_set send_request(struct http_client *client, struct request request)
{
    AUTO_FREE char *sql = request.sql;
    struct result_set reply = {0};

    if (client->failed)
        return reply;

    struct wait wait = wait_begin(QUORUM_LIMIT, "the replicas of ClickHouse to agree");
    enum failure_kind kind;

    while ((kind = ask_servers(client, &request, &reply)) == FAILURE_BUSY &&
           wait_may_go_on(&wait)) {
        struct timespec pause = clock_timespec(QUORUM_PAUSE);

        client->failed = false;
        nanosleep(&pause, NULL);
    }
    client->failed = kind != FAILURE_NONE;
    return reply;
}

void client_pin(struct http_client *client, size_t server)
{
    client->is_pinned = server < client->address.servers.count;
    client->server = client->is_pinned ? server : 0;
}

void result_set_auto(struct result_set *reply)
{
    buffer_release(&reply->bytes);
}

PRINTF_LIKE(1, 0) static char *format_sql(const char *format, va_list arguments)
{
    char *sql;

    return must_have(vasprintf(&sql, format, arguments) < 0 ? NULL : sql);
}

struct result_set client_select(struct http_client *client,
                                const struct external_table *external_tables, const char *format,
                                ...)
{
    struct request request = {.external_tables = external_tables};
    va_list arguments;

    va_start(arguments, format);
    request.sql = format_sql(format, arguments);
    va_end(arguments);
    return send_request(client, request);
}

bool client_next(struct http_client *client, const struct result_set *reply)
{
    if (reply->rows.failed)
        client_damaged(client);
    return !client->failed && cursor_left(&reply->rows);
}

uint64_t client_number(struct http_client *client, const struct external_table *external_tables,
                       const char *format, ...)
{
    struct request request = {.external_tables = external_tables};
    va_list arguments;

    va_start(arguments, format);
    request.sql = format_sql(format, arguments);
    va_end(arguments);

    AUTO(result_set) struct result_set reply = send_request(client, request);
    uint64_t number = cursor_u64(&reply.rows);

    if (reply.rows.failed || cursor_left(&reply.rows))
        client_damaged(client);
    return number;
}

static void send_change(struct http_client *client, struct request request)
{
    request.changes_store = true;

    AUTO(result_set) struct result_set reply = send_request(client, request);

    if (reply.bytes.size)
        client_damaged(client);
}

void client_execute(struct http_client *client, const struct external_table *external_tables,
                    const char *format, ...)
{
    struct request request = {.external_tables = external_tables};
    va_list arguments;

    va_start(arguments, format);
    request.sql = format_sql(format, arguments);
    va_end(arguments);
    send_change(client, request);
}

void client_insert(struct http_client *client, const char *table, const struct buffer *rows)
{
    if (rows->size)
        send_change(client,
                    (struct request){.sql = text_format("INSERT INTO %s FORMAT RowBinary", table),
                                     .rows = rows});
}

static void choose_settings(struct http_client *client)
{
    AUTO(buffer) struct buffer needed = {0};

    TABLE_EACH (setting, needed_settings)
        put_text(&needed, setting->name);

    AUTO(result_set)
    struct result_set reply =
        client_select(client, EXTERNAL_TABLES({"needed", "name String", &needed}),
                      "SELECT name, value FROM system.settings WHERE name IN needed");

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        AUTO_FREE char *value = take_text(&reply.rows);

        TABLE_EACH (setting, needed_settings)
            if (text_equal(name, setting->name) && !text_equal(value, setting->value))
                client_set(client, setting->name, setting->value);
    }
}

bool client_open(struct http_client *client, const char *location, struct error *error)
{
    if (!clickhouse_address_parse(location, &client->address, error) ||
        !http_transfer_prepare(client, error))
        return false;
    choose_settings(client);
    return client_end(client, error);
}

void client_release(struct http_client *client)
{
    http_transfer_release(client);
    clickhouse_address_release(&client->address);
}
