#include "host/clickhouse/failure.h"

#include "common/text.h"

#include <errno.h>

#define COMPLAINT_SHOWN 400

#define ASK_FOR_LESS "ask for less, with --since, --until or --guest, or only for --by function"
#define START_SHARD "a server of the cluster is down, and its samples would be missing: start it"
#define START_REPLICAS "most of each shard's replicas must be up, and ZooKeeper too: start them"
#define GRANT_RIGHTS \
    "give the ClickHouse user the grants that virtprof's manual lists under Storage"

/* By ClickHouse's own error codes. */
static const struct {
    int code;
    enum failure_kind kind;
    const char *remedy;
} refusals[] = {
    {164, FAILURE_FINAL,
     "use a ClickHouse user that may write, or for reports one with readonly = 2"},
    {192, FAILURE_FINAL, CHECK_CREDENTIALS},
    {193, FAILURE_FINAL, CHECK_CREDENTIALS},
    {194, FAILURE_FINAL, CHECK_CREDENTIALS},
    {516, FAILURE_FINAL, CHECK_CREDENTIALS},
    {497, FAILURE_FINAL, GRANT_RIGHTS},
    {241, FAILURE_FINAL, ASK_FOR_LESS},
    {243, FAILURE_FINAL, "make room on the server's disk, or keep less with --retain"},
    {359, FAILURE_FINAL, "raise max_partition_size_to_drop in the server's configuration"},
    {32, FAILURE_AWAY, START_SHARD}, /* it closed its connection */
    {209, FAILURE_AWAY, START_SHARD},
    {210, FAILURE_AWAY, START_SHARD},
    {279, FAILURE_AWAY, START_SHARD},
    {519, FAILURE_AWAY, START_SHARD},
    {225, FAILURE_AWAY, START_REPLICAS},
    {242, FAILURE_AWAY, START_REPLICAS},
    {285, FAILURE_AWAY, START_REPLICAS},
    {319, FAILURE_AWAY, START_REPLICAS},
    {999, FAILURE_AWAY, START_REPLICAS},
    {286, FAILURE_BUSY, START_REPLICAS}, /* another insert is waiting for its quorum */
    {289, FAILURE_BUSY, START_REPLICAS}, /* this replica lacks the latest inserts */
    {369, FAILURE_BUSY, START_REPLICAS ", or see in system.replication_queue why they are behind"},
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

static enum failure_kind fail(struct http_client *client, enum failure_kind kind,
                              const char *problem, const char *remedy)
{
    client->failed &= kind != FAILURE_FINAL; /* which says more than another server's absence */
    client_fail(client, problem, remedy);
    if (kind != FAILURE_FINAL)
        client->failure.code = EAGAIN;
    return kind;
}

enum failure_kind failure_of_transfer(struct http_client *client, CURLcode result)
{
    AUTO_FREE char *problem = text_format("cannot be reached: %s", curl_easy_strerror(result));

    if (result == CURLE_WRITE_ERROR)
        return fail(client, FAILURE_FINAL, "has an answer of more than 2 GiB", ASK_FOR_LESS);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return fail(client, FAILURE_FINAL,
                    "has a certificate that cannot be verified for that name",
                    "name the file of its authority in VIRTPROF_CLICKHOUSE_CA_FILE");
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return fail(client, FAILURE_AWAY, "does not answer",
                    "check that ClickHouse is not stopped or overloaded");
    return fail(client, FAILURE_AWAY, problem,
                "check that ClickHouse runs there; clickhouse:// is for its HTTP port, and "
                "clickhouses:// for HTTPS");
}

enum failure_kind failure_of_reply(struct http_client *client, long status, struct buffer *body)
{
    const char *text = buffer_text(body);
    const char *coded = memmem(text, body->size, "Code: ", strlen("Code: "));
    long code = coded ? strtol(coded + strlen("Code: "), NULL, 10) : 0;

    text = coded ?: text;

    AUTO_FREE char *problem = text_format("failed with status %ld: %.*s", status,
                                          (int)MIN(strcspn(text, "\r\n"), COMPLAINT_SHOWN), text);

    TABLE_EACH (refusal, refusals)
        if (refusal->code == code)
            return fail(client, refusal->kind, problem, refusal->remedy);
    return fail(client, status == 502 || status == 503 ? FAILURE_AWAY : FAILURE_FINAL, problem, "");
}
