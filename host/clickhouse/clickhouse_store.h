/*
 * What the files of the ClickHouse store share. The schema is in schema.c.
 *
 * ClickHouse has no transactions and no unique keys, so samples are written as chunks. A chunk is
 * some rows of `sums` under a random id, and counts only once a row of `batches` or `rollups` names
 * that id. A reader takes one chunk for each batch, however many were written.
 */
#pragma once

#include "common/clock.h"
#include "common/map.h"
#include "host/clickhouse/http_client.h"
#include "host/store/backend.h"

#include <inttypes.h>

struct known_key;

struct clickhouse_store {
    struct store base;
    struct http_client client;
    struct known_key *known_keys;            /* of stacks and symbols that were inserted lately */
    struct map stale_slots;                  /* that have got batches since their last rollup */
    int64_t next_pruning, next_registration; /* by the monotonic clock */
    struct store_pruning last_pruning;
};

static inline struct clickhouse_store *clickhouse_of(struct store *store)
{
    return (struct clickhouse_store *)store;
}

/* Tables are partitioned by days since 1970. A batch belongs to the day of its middle. */
struct day_range {
    uint32_t first, last;
};

/* In a format, and for its arguments. */
#define IN_DAYS "day BETWEEN %" PRIu32 " AND %" PRIu32
#define DAYS(range) (range).first, (range).last

/* These leave a failure in the client. */
void clickhouse_prepare(struct http_client *client, enum store_access access);
/*
 * For a SELECT: a comma and each of the table's columns that version 1 lacks, under `function` or
 * "". In a store that is not migrated, they are zeros. The caller frees it.
 */
char *clickhouse_added_columns(const struct http_client *client, const char *table,
                               const char *function);
/* The first day that has not been pruned. Whatever is left of earlier ones does not count. */
uint32_t clickhouse_horizon(struct http_client *client);
/* Fills `ids` with random numbers. */
void clickhouse_draw_ids(struct http_client *client, uint64_t *ids, size_t count);

/* Notes that a guest has got a batch at this time, so that its rollups are made again. */
void rollup_note(struct clickhouse_store *store, const char *guest, int64_t time);
/* Makes some of the rollups that are due, or else all that were noted. */
void rollup_make(struct clickhouse_store *store, bool all);
void rollup_release(struct clickhouse_store *store);

bool clickhouse_append(struct store *base, struct row *const *rows, size_t count,
                       struct error *error);
bool clickhouse_query(struct store *store, struct profile *profile, struct error *error);
bool clickhouse_find_expiry(struct store *store, int64_t *expiry, struct error *error);
bool clickhouse_prune(struct store *base, const struct store_limits *limits,
                      struct store_pruning *pruning, struct error *error);
