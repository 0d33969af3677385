/* What a kind of store provides. store.h and thinning.h say what each operation does. */
#pragma once

#include "common/cursor.h"
#include "host/store/thinning.h"

/* The first member of each kind's own struct. */
struct store {
    const struct store_backend *backend;
    int64_t commit_interval;
    uint64_t min_free;
};

struct store_backend {
    struct store *(*open)(const char *location, enum store_access access, struct error *error);
    void (*close)(struct store *store);
    bool (*append)(struct store *store, struct row *const *rows, size_t count, struct error *error);
    bool (*settle)(struct store *store, struct error *error); /* or NULL */
    bool (*export)(struct store *store, row_taker *take, void *context,
                   struct error *error); /* or NULL */
    bool (*find_run)(struct store *store, const char *guest, const uint8_t *run_id, uint64_t first,
                     uint64_t last, struct store_run *run, struct error *error);
    bool (*find_guests)(struct store *store, const uint8_t *run_id, struct intern *names,
                        struct error *error);
    bool (*query)(struct store *store, struct profile *profile, struct error *error);
    bool (*list_guests)(struct store *store, struct store_guests *guests, struct error *error);
    bool (*prune)(struct store *store, const struct store_limits *limits,
                  struct store_pruning *pruning, struct error *error);
    bool (*find_expiry)(struct store *store, int64_t *expiry, struct error *error);

    /* For thinning. `before` is a whole hour. */
    bool (*list_unthinned)(struct store *store, const char *host, int64_t before,
                           struct store_hours *hours, struct error *error);
    /* The guest's rows that overlap the hour: thinned ones, then the others as a query has them. */
    bool (*export_hour)(struct store *store, const struct store_hour *hour, row_taker *take,
                        void *context, struct error *error);
    /*
     * Puts thinned rows in the place of the batches that they stand for. A reader sees either a row
     * or its batches, whenever this is killed, and however often it is called.
     */
    bool (*replace)(struct store *store, struct row *const *rows, size_t count,
                    struct error *error);
};

/* For list_guests(). False if the last batch's packed RowDetails are damaged. */
bool store_guests_add(struct store_guests *guests, const char *name, int64_t start, int64_t end,
                      struct cursor last_details);

extern const struct store_backend sqlite_backend, clickhouse_backend;
