#include "host/clickhouse/http_client.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "common/text_file.h"
#include "common/wait.h"
#include "host/clickhouse/failure.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define REPLY_LIMIT (2048 * MIB)
#define PASSWORD_LIMIT 4096
#define AUTHORITY_LIMIT (4 * MIB)
#define CONNECT_SECONDS 10L
/* The server says nothing until it has the whole answer. Pings tell a busy one from a stuck one. */
#define ANSWER_LIMIT HOUR
#define PING_INTERVAL (2 * SECOND)
#define PING_LIMIT (10 * SECOND)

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

struct request {
    char *sql;
    const struct external_table *external_tables;
    const struct buffer *rows; /* of an insert */
    bool changes_store;
};

static size_t receive(char *bytes, size_t size, size_t count, void *context)
{
    struct buffer *body = context;

    if (body->size + size * count > REPLY_LIMIT)
        return 0;
    buffer_append(body, bytes, size * count);
    return size * count;
}

static void add_parameter(struct buffer *url, const char *name, const char *value)
{
    char *escaped = must_have(curl_easy_escape(NULL, value, 0));

    buffer_printf(url, "&%s=%s", name, escaped);
    curl_free(escaped);
}

static void set_url(struct http_client *client, const struct request *request)
{
    AUTO(buffer) struct buffer url = {0};

    /* Unless the server waits for the end, a late failure comes after "200 OK" and some rows. */
    buffer_printf(&url, "%s://%s/?wait_end_of_query=1&default_format=RowBinary%s",
                  client->address.uses_tls ? "https" : "http",
                  client->address.servers.items[client->server], buffer_text(&client->settings));
    if (client->is_in_database)
        add_parameter(&url, "database", client->address.database);
    for (const struct external_table *table = request->external_tables; table && table->name;
         table++) {
        AUTO_FREE char *structure = text_format("%s_structure", table->name);

        add_parameter(&url, structure, table->columns);
        buffer_printf(&url, "&%s_format=RowBinary", table->name);
    }
    add_parameter(&url, "query", request->sql);
    curl_easy_setopt(client->curl, CURLOPT_URL, buffer_text(&url));
}

static const char *bytes_of(const struct buffer *buffer)
{
    return buffer && buffer->size ? (const char *)buffer->bytes : "";
}

/* Returns the form that it made, if any, for the caller to free. */
static curl_mime *set_body(struct http_client *client, const struct request *request)
{
    if (!request->external_tables) {
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDSIZE_LARGE,
                         (curl_off_t)(request->rows ? request->rows->size : 0));
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, bytes_of(request->rows));
        return NULL;
    }

    curl_mime *form = must_have(curl_mime_init(client->curl));

    for (const struct external_table *table = request->external_tables; table->name; table++) {
        curl_mimepart *part = must_have(curl_mime_addpart(form));

        if (curl_mime_name(part, table->name) || curl_mime_filename(part, table->name) ||
            curl_mime_data(part, bytes_of(table->rows), table->rows->size))
            must_have(NULL);
    }
    curl_easy_setopt(client->curl, CURLOPT_MIMEPOST, form);
    return form;
}

struct transfer {
    struct http_client *client;
    struct wait wait;
    int64_t next_ping; /* INT64_MAX while one is under way */
    int64_t ping_deadline;
};

static bool answers_ping(struct transfer *transfer)
{
    const struct http_client *client = transfer->client;
    AUTO_FREE char *url = text_format("%s://%s/ping", client->address.uses_tls ? "https" : "http",
                                      client->address.servers.items[client->server]);
    AUTO(buffer) struct buffer answer = {0};
    CURL *ping = client->pinger;

    curl_easy_setopt(ping, CURLOPT_URL, url);
    curl_easy_setopt(ping, CURLOPT_WRITEDATA, &answer);
    curl_easy_setopt(ping, CURLOPT_XFERINFODATA, transfer);
    transfer->next_ping = INT64_MAX;
    transfer->ping_deadline = clock_monotonic() + PING_LIMIT;

    /* One that refuses it may be shutting down, and finishing what it has begun. */
    CURLcode result = curl_easy_perform(ping);

    transfer->next_ping = clock_monotonic() + PING_INTERVAL;
    transfer->ping_deadline = INT64_MAX;
    return result != CURLE_ABORTED_BY_CALLBACK && result != CURLE_OPERATION_TIMEDOUT;
}

/* Called at least once a second. Returns whether to give up. */
static int on_progress(void *context, UNUSED curl_off_t to_get, UNUSED curl_off_t got,
                       UNUSED curl_off_t to_send, UNUSED curl_off_t sent)
{
    struct transfer *transfer = context;
    int64_t now = clock_monotonic();

    return !wait_may_go_on(&transfer->wait) || now >= transfer->ping_deadline ||
           (now >= transfer->next_ping && !answers_ping(transfer));
}

/* Asks the server at hand, once. */
static enum failure_kind attempt(struct http_client *client, const struct request *request,
                                 struct result_set *reply)
{
    int64_t began = clock_monotonic();
    struct transfer transfer = {
        client,
        wait_begin(ANSWER_LIMIT, "ClickHouse at %s", client->address.servers.items[client->server]),
        began + PING_INTERVAL, INT64_MAX};
    long status = 0;

    reply->bytes.size = 0;
    curl_easy_setopt(client->curl, CURLOPT_XFERINFODATA, &transfer);
    set_url(client, request);
    /* When a connection that it has used before breaks, libcurl quietly sends the request again. */
    curl_easy_setopt(client->curl, CURLOPT_FRESH_CONNECT, (long)request->changes_store);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &reply->bytes);

    curl_mime *form = set_body(client, request);
    CURLcode result = curl_easy_perform(client->curl);

    curl_easy_setopt(client->curl, CURLOPT_MIMEPOST, NULL);
    curl_mime_free(form);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    log_debug("%.0f ms, %zu bytes: %.100s", (double)(clock_monotonic() - began) / MILLISECOND,
              reply->bytes.size, request->sql);
    if (result != CURLE_OK)
        return failure_of_transfer(client, result);
    if (status != 200)
        return failure_of_reply(client, status, &reply->bytes);
    reply->rows = cursor_over_buffer(&reply->bytes);
    return FAILURE_NONE;
}

/* Asks the servers in turn while they are away. The first failure says most, unless it may pass. */
static enum failure_kind ask_servers(struct http_client *client, const struct request *request,
                                     struct result_set *reply)
{
    size_t count = client->is_pinned ? 1 : client->address.servers.count;
    enum failure_kind kind = FAILURE_AWAY;

    for (size_t i = 0; i < count; i++) {
        enum failure_kind next = attempt(client, request, reply);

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

void client_set(struct http_client *client, const char *setting, const char *value)
{
    add_parameter(&client->settings, setting, value);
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

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static bool set_credentials(CURL *curl, const struct clickhouse_address *address,
                            struct error *error)
{
    const char *path = variable("VIRTPROF_CLICKHOUSE_PASSWORD_FILE");
    const char *password = variable("VIRTPROF_CLICKHOUSE_PASSWORD") ?: "";
    const char *authority = variable("VIRTPROF_CLICKHOUSE_CA_FILE");
    AUTO_FREE char *kept = path ? text_file_read(path, PASSWORD_LIMIT, error) : NULL;

    if (path && !kept)
        return error_prefix(error, "cannot get ClickHouse's password");
    if (kept) {
        char *lines = text_trim(kept);

        password = text_unquote(strsep(&lines, "\n"));
    }
    if (*password && !clickhouse_address_check_private(address, error))
        return false;
    curl_easy_setopt(curl, CURLOPT_USERNAME, variable("VIRTPROF_CLICKHOUSE_USER") ?: "default");
    curl_easy_setopt(curl, CURLOPT_PASSWORD, password);
    if (!authority)
        return true;

    AUTO_FREE char *pem = text_file_read(authority, AUTHORITY_LIMIT, error);

    if (!pem)
        return error_prefix(error, "cannot get the authority of ClickHouse's certificate");
    curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB,
                     (&(struct curl_blob){pem, strlen(pem), CURL_BLOB_COPY}));
    return true;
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

static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

bool client_open(struct http_client *client, const char *location, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!clickhouse_address_parse(location, &client->address, error))
        return false;
    pthread_once(&once, start_library);

    CURL *curl = client->curl = must_have(curl_easy_init());

    client->headers = must_have(curl_slist_append(NULL, "Expect:")); /* saves a round trip */
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* nor one from the environment */
    curl_easy_setopt(curl, CURLOPT_MAXCONNECTS, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (!set_credentials(curl, &client->address, error))
        return false;
    client->pinger = must_have(curl_easy_duphandle(curl));
    choose_settings(client);
    return client_end(client, error);
}

void client_release(struct http_client *client)
{
    curl_easy_cleanup(client->curl);
    curl_easy_cleanup(client->pinger);
    curl_slist_free_all(client->headers);
    buffer_release(&client->settings);
    clickhouse_address_release(&client->address);
}
