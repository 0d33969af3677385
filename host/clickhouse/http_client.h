/*
 * Statements over ClickHouse's HTTP interface.
 *
 * As in database.h, a failure sticks: later statements do nothing and give no rows, until
 * client_end() reports it. SQL is made only of literals, numbers and the address's names. Whatever
 * came from a guest or a user travels beside it, as RowBinary.
 */
#pragma once

#include "host/clickhouse/address.h"
#include "host/clickhouse/row_binary.h"

#include <curl/curl.h>

/* Starts as all zeros. */
struct http_client {
    struct clickhouse_address address;
    size_t server;       /* which of the address's is asked */
    bool is_in_database; /* tables are named without their database, which must exist */
    bool is_pinned;      /* otherwise the next is asked when that one is away */
    CURL *curl, *pinger;
    struct curl_slist *headers;
    struct buffer settings; /* as parameters of a URL */
    bool failed;
    struct error failure;
};

/* The caller releases the client, also after a failure. */
bool client_open(struct http_client *client, const char *location, struct error *error);
void client_release(struct http_client *client);

/* For all later statements. */
void client_set(struct http_client *client, const char *setting, const char *value);

/* Runs the statement that follows for each server of the address, with the client pinned to it. */
#define EACH_SERVER(client) \
    for (client_pin(client, 0); (client)->is_pinned; client_pin(client, (client)->server + 1))
void client_pin(struct http_client *client, size_t server);

/* Rows that go with a statement, as a temporary table. A list ends with zeros. */
struct external_table {
    const char *name, *columns;
    const struct buffer *rows;
};

#define EXTERNAL_TABLES(...) ((const struct external_table[]){__VA_ARGS__, {0}})

/* A local one can be declared AUTO(result_set). */
struct result_set {
    struct buffer bytes;
    struct cursor rows;
};

void result_set_auto(struct result_set *reply);

/* `external_tables` may be NULL. */
struct result_set client_select(struct http_client *client,
                                const struct external_table *external_tables, const char *format,
                                ...) PRINTF_LIKE(3, 4);
/* Whether there is another row to read. Fails the client if the one before was cut short. */
bool client_next(struct http_client *client, const struct result_set *reply);
/* For a statement that gives one UInt64. 0 after a failure. */
uint64_t client_number(struct http_client *client, const struct external_table *external_tables,
                       const char *format, ...) PRINTF_LIKE(3, 4);
void client_execute(struct http_client *client, const struct external_table *external_tables,
                    const char *format, ...) PRINTF_LIKE(3, 4);
/* The rows have every column of the table, and there may be none. */
void client_insert(struct http_client *client, const char *table, const struct buffer *rows);

/* Fails the client with "the store at ADDRESS " and then `problem`, unless it has failed. */
void client_fail(struct http_client *client, const char *problem, const char *remedy);
void client_damaged(struct http_client *client);
bool client_end(struct http_client *client, struct error *error);
