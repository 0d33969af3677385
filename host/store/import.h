/* A recording, another profiler's file, or another store, into a store. */
#pragma once

#include "host/store/store.h"
#include "proto/recording.h"

/* Starts as all zeros. A local one can be declared AUTO(import_result). */
struct import_result {
    uint64_t batches[ROW_OUTCOMES]; /* by what became of them */
    uint64_t samples_stored;
    uint64_t
        batches_unreadable;   /* malformed, or for want of the earlier batches of their segment */
    uint64_t batches_expired; /* left out, since a collector would prune them at once */
    struct recording_damage damage;
    struct intern guests;       /* the names that it went under */
    struct intern other_guests; /* that have one of its runs too */
};

void import_result_release(struct import_result *result);
#define import_result_auto import_result_release

struct import_target {
    const char *location;
    const char *guest; /* NULL: the name that the store knows a run by, or else its hostname */
    const char *host;  /* or NULL */
    uint64_t min_free; /* for store_set_min_free() */
    /* The caller's to free. It is opened late, so that a file that is no recording makes none. */
    struct store *store;
    int64_t expiry;   /* as store_find_expiry() gives it */
    bool is_unusable; /* a failure was the store's, not the file's */
};

/* After a failure, `result` says what was stored before it. */
bool import_path(struct import_target *target, const char *path, struct import_result *result,
                 struct error *error);
