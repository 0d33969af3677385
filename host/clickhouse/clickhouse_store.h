/*
 * What the files of the ClickHouse store share. The schema is in schema.c.
 *
 * ClickHouse has no transactions and no unique keys. So a batch is one row of `batch_sums`, which
 * is inserted after all that it refers to, and a reader takes one row for each batch, however many
 * were written. The server keeps and finds the rows; their samples are packed, and are summed here.
 */
#pragma once

#include "common/clock.h"
#include "common/map.h"
#include "host/clickhouse/daily_quota.h"
#include "host/clickhouse/http_client.h"
#include "host/store/backend.h"

#include <inttypes.h>

struct dictionary_builder;
struct migration;

struct clickhouse_store {
    struct store base;
    struct http_client client;
    bool has_old_tables; /* of version 1 */
    struct migration *migration;

    ARRAY(struct dictionary_builder *) dictionaries;
    struct map stale_slots; /* that have got batches since their last rollups */
    struct daily_quota quota;

    int64_t next_pruning, next_registration, next_thinning; /* by the monotonic clock */
    struct store_pruning last_pruning;
    bool has_sought_rollups;
    uint32_t thinning_day; /* where the search for unthinned hours goes on */
    bool awaits_thinning;  /* hours of that day were listed, and none has been thinned since */
    bool has_passed_a_day; /* in this search, for that reason */
};

static inline struct clickhouse_store *clickhouse_of(struct store *store)
{
    return (struct clickhouse_store *)store;
}

/* A row belongs to the day and the slot of its middle. Both count from 1970. */
#define SLOT (10 * MINUTE)
#define SLOTS_AN_HOUR 6

/* Thinning drops a day's batches no sooner than this after it has closed the day. */
#define CLOSING_TIME (10 * MINUTE)

struct day_range {
    uint32_t first, last;
};

/* In a format, and for its arguments. */
#define IN_DAYS "day BETWEEN %" PRIu32 " AND %" PRIu32
#define DAYS(range) (range).first, (range).last

/* clang-format off */
#define GUESTS_TABLE(rows) {"guests", "guest String", rows}
/* clang-format on */

/* These leave a failure in the client. */
void clickhouse_prepare(struct clickhouse_store *store, enum store_access access);
/* The first day that has not been pruned. Whatever is left of earlier ones does not count. */
uint32_t clickhouse_horizon(struct http_client *client);
/* On every server. A partition's id is its day, and in some tables "-" and `is_archived`. */
void clickhouse_drop_partition(struct http_client *client, const char *table, const char *id);
/* Rows for days before this one go to the archived partitions, which thinning does not drop. */
uint32_t clickhouse_first_open_day(struct http_client *client, int64_t closed_for);

/* Notes that a guest has got a batch at this time, so that its rollups are made again. */
void rollup_note(struct clickhouse_store *store, const char *guest, int64_t time);
/* Notes those that a collector on this host left unmade when it was last stopped. */
void rollup_note_missing(struct clickhouse_store *store, const char *host);
/* Makes some of the rollups that are due. A failure is only logged. */
void rollup_make_due(struct clickhouse_store *store);
void rollup_make_all(struct clickhouse_store *store);
void rollup_release(struct clickhouse_store *store);

/* Moves the batches of version 1 into today's tables, until `deadline` by the monotonic clock. */
void clickhouse_migrate(struct clickhouse_store *store, int64_t deadline);
/* For a reader: fails, or gives a note, if the store is not wholly migrated. NULL if it is. */
const char *clickhouse_check_migrated(struct clickhouse_store *store);
void migration_free(struct migration *migration);

/* Sets the rows' outcomes. */
void clickhouse_insert(struct clickhouse_store *store, struct row *const *rows, size_t count);

bool clickhouse_append(struct store *base, struct row *const *rows, size_t count,
                       struct error *error);
bool clickhouse_query(struct store *store, struct profile *profile, struct error *error);
bool clickhouse_find_expiry(struct store *store, int64_t *expiry, struct error *error);
bool clickhouse_prune(struct store *base, const struct store_limits *limits,
                      struct store_pruning *pruning, struct error *error);
bool clickhouse_list_unthinned(struct store *base, const char *host, int64_t before,
                               struct store_hours *hours, struct error *error);
bool clickhouse_export_hour(struct store *base, const struct store_hour *hour, row_taker *take,
                            void *context, struct error *error);
bool clickhouse_replace(struct store *base, struct row *const *rows, size_t count,
                        struct error *error);
