#include "host/clickhouse/http_transfer.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "common/text_file.h"
#include "common/wait.h"

#include <pthread.h>

#define REPLY_LIMIT (2048 * MIB)
#define PASSWORD_LIMIT 4096
#define AUTHORITY_LIMIT (4 * MIB)
#define CONNECT_SECONDS 10L
/* The server says nothing until it has the whole answer. Pings tell a busy one from a stuck one. */
#define ANSWER_LIMIT HOUR
#define PING_INTERVAL (2 * SECOND)
#define PING_LIMIT (10 * SECOND)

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

void client_set(struct http_client *client, const char *setting, const char *value)
{
    add_parameter(&client->settings, setting, value);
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

enum failure_kind http_transfer(struct http_client *client, const struct request *request,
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

static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

bool http_transfer_prepare(struct http_client *client, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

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
    return true;
}

void http_transfer_release(struct http_client *client)
{
    curl_easy_cleanup(client->curl);
    curl_easy_cleanup(client->pinger);
    curl_slist_free_all(client->headers);
    buffer_release(&client->settings);
}
