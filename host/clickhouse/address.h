/* Where a ClickHouse store is: clickhouse[s]://HOST[:PORT][,...]/DATABASE[?cluster=NAME] */
#pragma once

#include "common/array.h"
#include "common/error.h"

/* A remedy. Credentials are never part of an address. */
#define CHECK_CREDENTIALS                                                \
    "set VIRTPROF_CLICKHOUSE_USER, and VIRTPROF_CLICKHOUSE_PASSWORD or " \
    "VIRTPROF_CLICKHOUSE_PASSWORD_FILE"

/* Starts as all zeros. The names are letters, digits and underscores, so SQL can hold them. */
struct clickhouse_address {
    bool uses_tls;
    ARRAY(char *) servers; /* HOST:PORT; more than one only with a cluster */
    char *database;
    char *cluster; /* or NULL */
};

/* The caller releases the address, also after a failure. */
bool clickhouse_address_parse(const char *text, struct clickhouse_address *address,
                              struct error *error);
/* Fails if a password that is sent there could be read on the way. */
bool clickhouse_address_check_private(const struct clickhouse_address *address,
                                      struct error *error);
void clickhouse_address_release(struct clickhouse_address *address);
#define clickhouse_address_auto clickhouse_address_release
