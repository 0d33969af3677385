/* What the files of the SQLite store share. The schema is in sqlite.c. */
#pragma once

#include "host/store/backend.h"
#include "host/store/database.h"

struct known_stack;

struct sqlite_store {
    struct store base;
    struct database database;
    /* The ids of stacks that were appended lately. They hold until the next sweep. */
    struct known_stack *known_stacks;
    int64_t known_sweeps;
};

static inline struct sqlite_store *sqlite_of(struct store *store)
{
    return (struct sqlite_store *)store;
}

/* One more than the highest id of each, for arrays that have an entry for every id. */
struct id_counts {
    uint64_t stacks, symbols;
};

struct id_counts sqlite_count_ids(struct database *database);

bool sqlite_append(struct store *base, struct row *const *rows, size_t count, struct error *error);
bool sqlite_export(struct store *store, row_taker *take, void *context, struct error *error);
bool sqlite_query(struct store *store, struct profile *profile, struct error *error);
bool sqlite_prune(struct store *store, const struct store_limits *limits,
                  struct store_pruning *pruning, struct error *error);
