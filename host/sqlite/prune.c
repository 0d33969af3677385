/* Letting go of batches, then of the stacks that only they used, then of the disk space. */
#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"
#include "host/sqlite/eviction.h"
#include "host/sqlite/sqlite_store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The most batches deleted, or pages given back, in one transaction, so that the log stays small.
 */
#define SLICE 256
/* Finding unused stacks reads every batch, so it waits until one part in so many was pruned. */
#define SWEEP_DIVISOR 8
/* A store over its cap is cut to one part in so many below it, to make that rare. */
#define HEADROOM_DIVISOR 8
#define SMALL_FILES (64 * KIB) /* the log's index, and the collector's state */
/* Runs with no batch left that are remembered, so that they are not stored again. */
#define EMPTY_RUN_LIMIT 10000
/* Under a cap, one for so many bytes of it, so that they leave the room to batches. */
#define CAP_PER_EMPTY_RUN (4 * KIB)

/* Holds the collector's --retain in seconds, for imports. */
#define RETAIN_NAME "retain"

struct pruner {
    struct sqlite_store *store;
    struct database *database;
    const struct store_limits *limits;
    struct store_pruning *result;
    struct error *error;
    int64_t lowest_id, highest_id; /* of the batches deleted for size in this round */

    /* Of the transaction that is open. */
    struct pruned_batches deleted;
    uint64_t allowed;
};

struct expired_batch {
    int64_t id, guest, run, number, start, end, size;
};

static void begin_slice(struct pruner *pruner)
{
    if (pruner->store->is_disk_full)
        database_empty_log(pruner->database);
    pruner->deleted = (struct pruned_batches){0};
    pruner->allowed = MIN(sqlite_slice(pruner->store), SLICE);
    database_begin_writing(pruner->database);
}

static bool end_slice(struct pruner *pruner, struct pruned_batches *total)
{
    if (!database_end(pruner->database, pruner->error))
        return false;
    total->count += pruner->deleted.count;
    total->end = MAX(total->end, pruner->deleted.end);
    return true;
}

static bool is_slice_full(const struct pruner *pruner)
{
    return pruner->deleted.count == pruner->allowed;
}

/* Deletes the batches of a selection, until their sizes reach `enough`. Returns that total. */
static int64_t delete_batches(struct pruner *pruner, sqlite3_stmt *selection, int64_t enough)
{
    struct database *database = pruner->database;
    struct expired_batch victims[SLICE];
    size_t count = 0;
    int64_t total = 0;

    while (!is_slice_full(pruner) && total < enough && database_next(database, selection)) {
        victims[count] = (struct expired_batch){
            sqlite3_column_int64(selection, 0), sqlite3_column_int64(selection, 1),
            sqlite3_column_int64(selection, 2), sqlite3_column_int64(selection, 3),
            sqlite3_column_int64(selection, 4), sqlite3_column_int64(selection, 5),
            sqlite3_column_int64(selection, 6),
        };
        pruner->deleted.count++;
        pruner->deleted.end = MAX(pruner->deleted.end, victims[count].end);
        total += victims[count++].size;
    }
    sqlite3_reset(selection);
    for (const struct expired_batch *victim = victims; victim < victims + count; victim++) {
        pruner->lowest_id = MIN(pruner->lowest_id, victim->id);
        pruner->highest_id = MAX(pruner->highest_id, victim->id);
        database_change(database, SQL("DELETE FROM batches WHERE id = ?", SQL_NUMBER(victim->id)));
        database_change(database,
                        SQL("UPDATE runs SET highest_pruned = max(highest_pruned, ?) WHERE id = ?",
                            SQL_NUMBER(victim->number), SQL_NUMBER(victim->run)));
        database_change(database, SQL("UPDATE guests SET size = size - ?1,"
                                      " pruned_since = min(ifnull(pruned_since, ?2), ?2),"
                                      " pruned_until = max(ifnull(pruned_until, ?3), ?3)"
                                      " WHERE id = ?4",
                                      SQL_NUMBER(victim->size), SQL_NUMBER(victim->start),
                                      SQL_NUMBER(victim->end), SQL_NUMBER(victim->guest)));
    }
    if (count)
        database_change(database,
                        SQL("UPDATE upkeep SET pruned_since_sweep = pruned_since_sweep + ?",
                            SQL_NUMBER(total)));
    return total;
}

#define SELECT_VICTIMS "SELECT b.id, guest, run, number, start, start + duration, b.size"

static bool prune_by_age(struct pruner *pruner)
{
    do {
        begin_slice(pruner);

        /* CROSS JOIN keeps the guests outermost, so that each is one seek in the index. */
        sqlite3_stmt *expired = database_select(
            pruner->database, SQL(SELECT_VICTIMS " FROM guests CROSS JOIN batches b"
                                                 " ON guest = guests.id"
                                                 " WHERE start < ?1 AND start + duration < ?1",
                                  SQL_NUMBER(pruner->limits->now - pruner->limits->retain)));

        delete_batches(pruner, expired, INT64_MAX);
        if (!end_slice(pruner, &pruner->result->for_age))
            return false;
    } while (is_slice_full(pruner));
    return true;
}

typedef ARRAY(struct guest_usage) usage_list;

/* The members of a group are named GROUP/NAME, so in order of name they come together. */
static usage_list load_usage(struct database *database)
{
    AUTO(intern) struct intern owners = {0};
    usage_list guests = {0};
    sqlite3_stmt *all =
        database_select(database, SQL("SELECT name, id, size,"
                                      " (SELECT min(start) FROM batches WHERE guest = guests.id),"
                                      " (SELECT max(start) FROM batches WHERE guest = guests.id)"
                                      " FROM guests WHERE size > 0 ORDER BY name"));

    while (database_next(database, all)) {
        const char *name = database_text(all, 0);

        ARRAY_PUSH(&guests, (struct guest_usage){
                                .id = sqlite3_column_int64(all, 1),
                                .owner = intern_add(&owners, name, strcspn(name, "/") + 1, NULL),
                                .size = sqlite3_column_int64(all, 2),
                                .oldest = sqlite3_column_int64(all, 3),
                                .newest = sqlite3_column_int64(all, 4),
                            });
    }
    sqlite3_reset(all);
    return guests;
}

/* Takes only a part of what the guest holds, since the choice may then fall on another. */
static int64_t evict_oldest(struct pruner *pruner, struct guest_usage *guest, int64_t excess)
{
    struct database *database = pruner->database;
    sqlite3_stmt *oldest = database_select(
        database, SQL(SELECT_VICTIMS " FROM batches b WHERE guest = ? ORDER BY start",
                      SQL_NUMBER(guest->id)));
    int64_t size = delete_batches(pruner, oldest, MIN(excess, guest->size / HEADROOM_DIVISOR + 1));

    guest->size = size > 0 ? guest->size - size : 0;
    guest->oldest = database_number(
        database, SQL("SELECT min(start) FROM batches WHERE guest = ?", SQL_NUMBER(guest->id)));
    return size;
}

/* `share` is of what the batches take, by their own sizes. */
static bool prune_by_size(struct pruner *pruner, double share)
{
    AUTO(array) usage_list guests = load_usage(pruner->database);
    struct guest_usage *guest;
    int64_t excess = 0;

    ARRAY_EACH (each, &guests)
        excess += (int64_t)((double)each->size * share) + 1;
    pruner->lowest_id = INT64_MAX;
    pruner->highest_id = 0;
    do {
        begin_slice(pruner);
        while (excess > 0 && !is_slice_full(pruner) &&
               (guest = eviction_choose(guests.items, guests.count)))
            excess -= evict_oldest(pruner, guest, excess);
        if (!end_slice(pruner, &pruner->result->for_size))
            return false;
    } while (is_slice_full(pruner));
    return true;
}

static bool sweep(struct pruner *pruner, bool is_urgent)
{
    struct database *database = pruner->database;
    uint64_t cap = pruner->limits->size ?: UINT64_MAX;

    begin_slice(pruner);

    int64_t pruned = database_number(database, SQL("SELECT pruned_since_sweep FROM upkeep"));
    int64_t kept = database_number(database, SQL("SELECT sum(size) FROM guests"));

    if (pruned && (is_urgent || pruned >= kept / SWEEP_DIVISOR))
        sqlite_sweep(pruner->store, (int64_t)MIN(cap / CAP_PER_EMPTY_RUN, EMPTY_RUN_LIMIT));
    return database_end(database, pruner->error);
}

static int64_t count_free_pages(struct database *database)
{
    return database_number(database, SQL("PRAGMA freelist_count"));
}

static bool give_space_back(struct pruner *pruner)
{
    struct database *database = pruner->database;
    int64_t before = INT64_MAX, left = count_free_pages(database);

    if (!left)
        return database_end(database, pruner->error);
    for (; left && left < before; left = count_free_pages(database)) {
        before = left;
        begin_slice(pruner);

        AUTO_FREE char *vacuum =
            text_format("PRAGMA incremental_vacuum(%" PRIu64 ")", pruner->allowed);

        database_script(database, vacuum);
        if (!database_end(database, pruner->error))
            return false;
    }
    database_empty_log(database);
    return database_end(database, pruner->error);
}

static bool measure(struct pruner *pruner)
{
    struct database *database = pruner->database;
    int64_t pages = database_number(database, SQL("PRAGMA page_count"));

    pages -= count_free_pages(database);

    uint64_t size = pages * database_number(database, SQL("PRAGMA page_size"));

    pruner->result->size = size + sqlite_ballast_size(size);
    return database_end(database, pruner->error);
}

static bool is_over_cap(const struct pruner *pruner)
{
    return pruner->limits->size && pruner->result->size + SMALL_FILES > pruner->limits->size;
}

/*
 * A page that has lost some of its rows is not free, and new rows never fill it. So the batches
 * between those that went are moved to the table's end, where they lie close again. VACUUM would
 * need room for a second copy of the store.
 */
static bool compact(struct pruner *pruner)
{
    struct database *database = pruner->database;
    int64_t moved;

    if (pruner->store->is_disk_full)
        return true;
    do {
        begin_slice(pruner);

        int64_t last = database_number(database, SQL("SELECT max(id) FROM batches"));
        int64_t first = database_number(database, SQL("SELECT min(id) FROM batches WHERE id > ?",
                                                      SQL_NUMBER(pruner->lowest_id)));

        moved = database_change(
            database, SQL("UPDATE batches SET id = id + ? WHERE id IN (SELECT id FROM batches"
                          " WHERE id > ? AND id < ? ORDER BY id LIMIT ?)",
                          SQL_NUMBER(MAX(last, pruner->highest_id) + 1 - first),
                          SQL_NUMBER(pruner->lowest_id), SQL_NUMBER(pruner->highest_id),
                          SQL_NUMBER(pruner->allowed)));
        if (!database_end(database, pruner->error))
            return false;
    } while (moved);
    return measure(pruner);
}

static bool prune(struct pruner *pruner)
{
    const struct store_limits *limits = pruner->limits;
    struct store_pruning *result = pruner->result;
    uint64_t goal = limits->size - limits->size / HEADROOM_DIVISOR;

    if ((limits->retain && !prune_by_age(pruner)) || !measure(pruner))
        return false;
    /* No batch goes for the size of stacks that are only waiting to be swept. */
    if (!sweep(pruner, is_over_cap(pruner)) || !measure(pruner))
        return false;

    /* A batch's size includes stacks that others may still use, so one round may not be enough. */
    while (is_over_cap(pruner)) {
        uint64_t before = result->for_size.count;

        if (!prune_by_size(pruner, (double)(result->size - goal) / (double)result->size) ||
            !sweep(pruner, true) || !measure(pruner) || (is_over_cap(pruner) && !compact(pruner)))
            return false;
        if (result->for_size.count == before)
            break;
    }
    return give_space_back(pruner);
}

/* Deleting writes to the log, so it needs room before it makes any. */
static bool prune_on_full_disk(struct pruner *pruner)
{
    sqlite_drop_ballast(pruner->store);
    pruner->store->is_disk_full = true;

    bool is_pruned = prune(pruner);

    pruner->store->is_disk_full = false;
    if (!is_pruned && pruner->error->code == ENOSPC)
        error_remedy(pruner->error, "pruning needs a little room too: free 1 MiB or more");
    return is_pruned;
}

static char *retain_path(const struct sqlite_store *store)
{
    return text_format("%s/" RETAIN_NAME, store->database.name);
}

/* If this fails, as on a full disk, the next pruning tries again. */
static void record_retain(const struct sqlite_store *store, int64_t seconds)
{
    AUTO_FREE char *path = retain_path(store);
    AUTO_FREE char *line = text_format("%" PRId64 "\n", seconds);

    if (file_read_number(0, path) == seconds)
        return;
    unlink(path);
    if (!seconds || !sqlite_make_file(store->database.name, path))
        return;

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    file_write_all(fd, line, strlen(line));
}

bool sqlite_find_expiry(struct store *store, int64_t *expiry, UNUSED struct error *error)
{
    AUTO_FREE char *path = retain_path(sqlite_of(store));
    int64_t seconds = file_read_number(0, path), now = clock_wall();

    *expiry = seconds > 0 && seconds < now / SECOND ? now - seconds * SECOND : 0;
    return true;
}

bool sqlite_prune(struct store *base, const struct store_limits *limits,
                  struct store_pruning *pruning, struct error *error)
{
    struct sqlite_store *store = sqlite_of(base);
    struct pruner pruner = {.store = store,
                            .database = &store->database,
                            .limits = limits,
                            .result = pruning,
                            .error = error};

    /* What is in the folder's place now is not this store's to change. */
    if (!database_end(pruner.database, error))
        return false;
    record_retain(store, limits->retain / SECOND);

    bool is_pruned = prune(&pruner) || (error->code == ENOSPC && prune_on_full_disk(&pruner));

    sqlite_fill_ballast(store);
    return is_pruned;
}
