#include "host/clickhouse/http_client.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "common/text_file.h"
#include "common/wait.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define REPLY_LIMIT (2048 * MIB)
#define PASSWORD_LIMIT 4096
#define AUTHORITY_LIMIT (4 * MIB)
#define COMPLAINT_SHOWN 400
#define CONNECT_SECONDS 10L
/* The server says nothing until it has the whole answer. Pings tell a busy one from a stuck one. */
#define ANSWER_LIMIT HOUR
#define PING_INTERVAL (2 * SECOND)
#define PING_LIMIT (10 * SECOND)

#define ASK_FOR_LESS "ask for less, with --since, --until or --guest, or only for --by function"
#define START_SHARD "a server of the cluster is down, and its samples would be missing: start it"

/* By ClickHouse's own error codes. */
static const struct {
    int code;
    const char *remedy;
} remedies[] = {
    {164, "use a ClickHouse user that may write, or for reports one with readonly = 2"},
    {192, CHECK_CREDENTIALS},
    {193, CHECK_CREDENTIALS},
    {194, CHECK_CREDENTIALS},
    {516, CHECK_CREDENTIALS},
    {209, START_SHARD},
    {210, START_SHARD},
    {279, START_SHARD},
    {519, START_SHARD},
    {241, ASK_FOR_LESS},
    {243, "make room on the server's disk, or keep less with --retain"},
    {359, "raise max_partition_size_to_drop in the server's configuration"},
};

/*
 * With another value, an insert could be confirmed before it is stored, or an answer be stale or
 * partial. A server refuses settings that it does not know, so only those that differ are sent.
 */
static const struct {
    const char *name, *value;
} needed_settings[] = {
    {"insert_distributed_sync", "1"},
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

void client_fail(struct http_client *client, const char *problem, const char *remedy)
{
    if (client->failed)
        return;
    client->failed = true;
    error_set(&client->failure, "the store at %s/%s %s",
              client->address.servers.items[client->server], client->address.database, problem);
    error_remedy(&client->failure, "%s", remedy);
}

void client_damaged(struct http_client *client)
{
    client_fail(client, "gave an answer that makes no sense",
                "check that this is ClickHouse's HTTP port, and that its tables were not altered");
}

bool client_end(struct http_client *client, struct error *error)
{
    bool failed = client->failed;

    if (failed)
        *error = client->failure;
    client->failed = false;
    return !failed;
}

static void fail_for_now(struct http_client *client, const char *problem, const char *remedy)
{
    client_fail(client, problem, remedy);
    client->failure.code = EAGAIN;
}

static void note_transfer_failure(struct http_client *client, CURLcode result)
{
    AUTO_FREE char *problem = text_format("cannot be reached: %s", curl_easy_strerror(result));

    if (result == CURLE_WRITE_ERROR)
        client_fail(client, "has an answer of more than 2 GiB", ASK_FOR_LESS);
    else if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        client_fail(client, "has a certificate that cannot be verified for that name",
                    "name the file of its authority in VIRTPROF_CLICKHOUSE_CA_FILE");
    else if (result == CURLE_ABORTED_BY_CALLBACK)
        fail_for_now(client, "does not answer",
                     "check that ClickHouse is not stopped or overloaded");
    else
        fail_for_now(client, problem,
                     "check that ClickHouse runs there; clickhouse:// is for its HTTP port, and "
                     "clickhouses:// for HTTPS");
}

static void note_refusal(struct http_client *client, long status, struct buffer *body)
{
    const char *text = buffer_text(body), *remedy = "";
    const char *coded = memmem(text, body->size, "Code: ", strlen("Code: "));
    long code = coded ? strtol(coded + strlen("Code: "), NULL, 10) : 0;

    text = coded ?: text;

    AUTO_FREE char *problem = text_format("failed with status %ld: %.*s", status,
                                          (int)MIN(strcspn(text, "\r\n"), COMPLAINT_SHOWN), text);

    TABLE_EACH (row, remedies)
        if (row->code == code)
            remedy = row->remedy;
    (text_equal(remedy, START_SHARD) || status == 502 || status == 503
         ? fail_for_now
         : client_fail)(client, problem, remedy);
}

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

/* Frees the request's SQL. */
static struct result_set send_request(struct http_client *client, struct request request)
{
    AUTO_FREE char *sql = request.sql;
    struct result_set reply = {0};
    int64_t began = clock_monotonic();
    struct transfer transfer = {
        client,
        wait_begin(ANSWER_LIMIT, "ClickHouse at %s", client->address.servers.items[client->server]),
        began + PING_INTERVAL, INT64_MAX};
    long status = 0;

    if (client->failed)
        return reply;
    curl_easy_setopt(client->curl, CURLOPT_XFERINFODATA, &transfer);
    set_url(client, &request);
    /* When a connection that it has used before breaks, libcurl quietly sends the request again. */
    curl_easy_setopt(client->curl, CURLOPT_FRESH_CONNECT, (long)request.changes_store);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &reply.bytes);

    curl_mime *form = set_body(client, &request);
    CURLcode result = curl_easy_perform(client->curl);

    curl_easy_setopt(client->curl, CURLOPT_MIMEPOST, NULL);
    curl_mime_free(form);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    log_debug("%.0f ms, %zu bytes: %.100s", (double)(clock_monotonic() - began) / MILLISECOND,
              reply.bytes.size, sql);
    if (result != CURLE_OK)
        note_transfer_failure(client, result);
    else if (status != 200)
        note_refusal(client, status, &reply.bytes);
    else
        reply.rows = cursor_over(reply.bytes.bytes, reply.bytes.size);
    return reply;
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
                add_parameter(&client->settings, setting->name, setting->value);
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
