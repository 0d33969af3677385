/*
 * Where batches are kept: one immutable row for each guest, run and batch, until it is thinned.
 *
 * Every call blocks. A store is for one thread at a time; other threads and processes open their
 * own, and may read and write meanwhile. A call that failed can be made again, and nothing
 * then counts twice. A folder on a full disk fails with the `code` ENOSPC, and one that was removed
 * or replaced under a writer with ESTALE. A server that is away fails with EAGAIN.
 *
 * To write, keep one `struct segment` for each connection:
 *
 *     segment_take(&segment, batch, error)       every batch, also one that is already stored
 *     row_new(&segment, batch, &origin, error)   may be left out for one that is
 *     store_append(store, rows, count, error)    on any thread
 */
#pragma once

#include "common/intern.h"
#include "host/store/receipts.h"

#define STORE_DEFAULT_LOCATION "/var/lib/virtprof"
#define STORE_FILE_NAME "samples.db" /* in a store that is a folder */

struct profile;
struct store;

enum store_access {
    STORE_READ,
    STORE_WRITE,   /* makes the store if there is none */
    STORE_COLLECT, /* the same, but soon fails with EBUSY while another program has it locked */
};

/* `given` if it is not NULL, else $VIRTPROF_STORE, else the packaged collector's. */
const char *store_location(const char *given);
/* store_location(NULL), but NULL in the place of a packaged collector's that is not there. */
const char *store_at_hand(void);

struct store *store_open(const char *location, enum store_access access, struct error *error);
void store_free(struct store *store);
DEFINE_AUTO(store)

/* Appends leave so many bytes free on a folder's disk. 0 is for a tenth of it, up to 2 GiB. */
void store_set_min_free(struct store *store, uint64_t size);

/* Commits the rows and sets the outcome of each. Whatever that is, it can be acknowledged. */
bool store_append(struct store *store, struct row *const *rows, size_t count, struct error *error);

/* How long a writer should let rows gather between commits, while it has room for them. */
int64_t store_commit_interval(const struct store *store);
/* Does now what store_append() puts off for later calls, which only makes queries faster. */
bool store_settle(struct store *store, struct error *error);

/* Takes over the row. A failure ends the export. */
typedef bool row_taker(void *context, struct row *row, struct error *error);

/* Gives every stored batch. Only a store that is a folder can. */
bool store_export(struct store *store, row_taker *take, void *context, struct error *error);

/* What a store has of one guest's run. Starts as all zeros; the caller releases the receipts. */
struct store_run {
    uint64_t highest_batch; /* ever stored, even if it has been pruned since; 0 if there is none */
    int64_t clock_offset;   /* that batch's: the host's clock less the guest's */
    receipt_list receipts;
};

/* Gives receipts, in order, for the batches from `first` to `last` that the store has. */
bool store_find_run(struct store *store, const char *guest, const uint8_t *run_id, uint64_t first,
                    uint64_t last, struct store_run *run, struct error *error);

/* Adds the name of each guest that has stored a run under this id. */
bool store_find_guests(struct store *store, const uint8_t *run_id, struct intern *names,
                       struct error *error);

/*
 * Adds what the profile's filter wants, at the profile's time step, and says why if that is
 * nothing. The range is widened to whole rows, whose samples all count as taken at the middle.
 * It fails with ENODATA if the profile needs what a thinned row has given up.
 */
bool store_query(struct store *store, struct profile *profile, struct error *error);

/* A guest that was sampled, from the start of its first batch to the end of its last. */
struct store_guest {
    char *name;
    char *host, *sampler;       /* of the last batch */
    Virtprof__Machine *machine; /* likewise, or NULL */
    int64_t start, end;
    bool is_cut_short; /* its agent said that another batch would come, and that is overdue */
};

/* Starts as all zeros. A local one can be declared AUTO(store_guests). */
struct store_guests {
    ARRAY(struct store_guest) list; /* by name */
};

/* Reads no samples, so it is cheap enough for every refresh of a page. */
bool store_list_guests(struct store *store, struct store_guests *guests, struct error *error);
void store_guests_release(struct store_guests *guests);
#define store_guests_auto store_guests_release

/* One collector's. The store remembers them, for imports and for other collectors. */
struct store_limits {
    int64_t retain; /* batches that ended longer than this before `now` go; 0 keeps all */
    uint64_t size;  /* in bytes; 0 for no cap */
    int64_t now;
    const char *host, *state; /* which collector it is */
};

struct pruned_batches {
    uint64_t count;
    int64_t end; /* none of them ended later */
};

/* Also after a failure, it says what went. */
struct store_pruning {
    struct pruned_batches for_age, for_size;
    uint64_t size;      /* of the store afterwards */
    char kept_for[256]; /* a host for whose sake more is kept than the limits ask, or empty */
};

/* Cheap when there is nothing to do, so it can be called every few seconds. */
bool store_prune(struct store *store, const struct store_limits *limits,
                 struct store_pruning *pruning, struct error *error);
/* The time before which the store's collectors prune whatever ends; 0 if they keep all. */
bool store_find_expiry(struct store *store, int64_t *expiry, struct error *error);
