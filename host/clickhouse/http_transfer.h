/* One statement to one server, through libcurl. http_client.c decides whom to ask, and how often.
 */
#pragma once

#include "host/clickhouse/failure.h"

struct request {
    char *sql;
    const struct external_table *external_tables;
    const struct buffer *rows; /* of an insert */
    bool changes_store;
};

/* Makes the client's handles, with the environment's credentials. It needs the address. */
bool http_transfer_prepare(struct http_client *client, struct error *error);
void http_transfer_release(struct http_client *client);

/* Asks the server at hand, once. */
enum failure_kind http_transfer(struct http_client *client, const struct request *request,
                                struct result_set *reply);
