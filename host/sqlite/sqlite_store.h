/* What the files of the SQLite store share. The schema is in sqlite_store.c. */
#pragma once

#include "host/sqlite/database.h"
#include "host/sqlite/id_table.h"
#include "host/store/backend.h"

struct known_stack;

struct sqlite_store {
    struct store base;
    struct database database;
    /* The ids of stacks that were appended lately. They hold until the next sweep. */
    struct known_stack *known_stacks;
    int64_t known_sweeps;
    bool lacks_space;  /* the last append was refused, to leave the disk's free space */
    bool is_disk_full; /* a pruning is under way that has only the ballast's room */
};

static inline struct sqlite_store *sqlite_of(struct store *store)
{
    return (struct sqlite_store *)store;
}

/* One more than the highest id of each, for an id_table. */
struct id_counts {
    uint64_t stacks, symbols;
};

struct id_counts sqlite_count_ids(struct database *database);
/* Makes an empty file for the folder's owner alone, unless there is one. A failure sets errno. */
bool sqlite_make_file(const char *folder, const char *path);

/* Fails unless rows that hold so much memory can be stored, and `min_free` still be left. */
bool sqlite_check_space(struct sqlite_store *store, uint64_t incoming, struct error *error);
/* How many rows a transaction has room to delete; at least one. */
int64_t sqlite_slice(const struct sqlite_store *store);

/* The ballast file holds room for pruning on a disk that others have filled. */
uint64_t sqlite_ballast_size(uint64_t store_size);
/* Outside a transaction. It takes what room there is. */
void sqlite_fill_ballast(struct sqlite_store *store);
void sqlite_drop_ballast(struct sqlite_store *store);

/* In a transaction that writes. It keeps the newest runs that have no batch, up to the limit. */
void sqlite_sweep(struct sqlite_store *store, int64_t empty_run_limit);

/* Those of a run's batches from `first` to `last`. False if a thinned row has others too. */
bool sqlite_find_receipts(struct database *database, int64_t run, uint64_t first, uint64_t last,
                          receipt_list *receipts);

bool sqlite_append(struct store *base, struct row *const *rows, size_t count, struct error *error);
bool sqlite_export(struct store *store, row_taker *take, void *context, struct error *error);
bool sqlite_export_hour(struct store *store, const struct store_hour *hour, row_taker *take,
                        void *context, struct error *error);
bool sqlite_replace(struct store *base, struct row *const *rows, size_t count, struct error *error);
bool sqlite_query(struct store *store, struct profile *profile, struct error *error);
bool sqlite_find_expiry(struct store *store, int64_t *expiry, struct error *error);
bool sqlite_prune(struct store *base, const struct store_limits *limits,
                  struct store_pruning *pruning, struct error *error);
