/* Letting go of batches, then of the stacks that only they used, then of the disk space. */
#include "host/store/sqlite.h"
#include "host/store/sums.h"

/* Batches deleted in one transaction, so that the log stays small on a disk that is nearly full. */
#define SLICE 256
/* Pages given back in one transaction, for the same reason. */
#define VACUUM_SLICE "256"
/* Finding unused stacks reads every batch, so it waits until one part in so many was pruned. */
#define SWEEP_DIVISOR 8
/* A store over its cap is cut to one part in so many below it, to make that rare. */
#define HEADROOM_DIVISOR 8
/* Runs with no batch left that are remembered, so that they are not stored again. */
#define EMPTY_RUN_LIMIT 10000

struct pruner {
    struct database *database;
    struct store_pruning *result;
    struct error *error;
};

struct victim {
    int64_t id, guest, run, number, start, end, size;
};

/* Deletes the batches of a selection, until their sizes reach `enough`. Returns that total. */
static int64_t delete_batches(struct pruner *pruner, sqlite3_stmt *selection, int64_t enough)
{
    struct database *database = pruner->database;
    struct victim victims[SLICE];
    size_t count = 0;
    int64_t total = 0;

    while (count < SLICE && total < enough && database_next(database, selection)) {
        victims[count] = (struct victim){
            sqlite3_column_int64(selection, 0), sqlite3_column_int64(selection, 1),
            sqlite3_column_int64(selection, 2), sqlite3_column_int64(selection, 3),
            sqlite3_column_int64(selection, 4), sqlite3_column_int64(selection, 5),
            sqlite3_column_int64(selection, 6),
        };
        total += victims[count++].size;
    }
    sqlite3_reset(selection);
    for (const struct victim *victim = victims; victim < victims + count; victim++) {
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
    pruner->result->batches += count;
    return total;
}

#define SELECT_VICTIMS "SELECT b.id, guest, run, number, start, start + duration, b.size"

static bool prune_by_age(struct pruner *pruner, int64_t keep_since)
{
    struct database *database = pruner->database;

    for (int64_t deleted = 1; deleted > 0;) {
        database_begin_writing(database);

        /* CROSS JOIN keeps the guests outermost, so that each is one seek in the index. */
        sqlite3_stmt *expired = database_select(
            database, SQL(SELECT_VICTIMS " FROM guests CROSS JOIN batches b ON guest = guests.id"
                                         " WHERE start < ?1 AND start + duration < ?1",
                          SQL_NUMBER(keep_since)));

        deleted = delete_batches(pruner, expired, INT64_MAX);
        if (!database_end(database, pruner->error))
            return false;
    }
    return true;
}

/* Takes the oldest batches of whichever guest holds most, so that a flood evicts only itself. */
static bool prune_by_size(struct pruner *pruner, int64_t excess)
{
    struct database *database = pruner->database;

    for (int64_t deleted = 1; deleted > 0 && excess > 0; excess -= deleted) {
        database_begin_writing(database);

        int64_t guest = database_number(database, SQL("SELECT id FROM guests ORDER BY size DESC"));
        int64_t share = database_number(database, SQL("SELECT max(size) FROM guests"));
        sqlite3_stmt *oldest = database_select(
            database, SQL(SELECT_VICTIMS " FROM batches b WHERE guest = ? ORDER BY start",
                          SQL_NUMBER(guest)));

        deleted = delete_batches(pruner, oldest, MIN(excess, share / HEADROOM_DIVISOR + 1));
        if (!database_end(database, pruner->error))
            return false;
    }
    return true;
}

/* One bit for each id. */
struct marks {
    uint8_t *bits;
    uint64_t count;
};

static struct marks marks_for(uint64_t count)
{
    return (struct marks){allocate(count / 8 + 1, 1), count};
}

static void mark(struct marks *marks, uint64_t id)
{
    if (id < marks->count)
        marks->bits[id / 8] |= 1 << id % 8;
}

static bool is_marked(const struct marks *marks, uint64_t id)
{
    return id < marks->count && marks->bits[id / 8] & 1 << id % 8;
}

static void mark_sampled_stacks(struct database *database, struct marks *stacks)
{
    sqlite3_stmt *batches = database_select(database, SQL("SELECT sums FROM batches"));

    while (database_next(database, batches)) {
        struct cursor row = database_blob(batches, 0);
        struct sum_group group = {0};

        while (!group.sums.failed && sums_next_group(&row, &group))
            for (struct stored_sum sum = {0}; sums_next(&group.sums, 0, &sum);)
                mark(stacks, sum.stack);
        if (row.failed || group.sums.failed)
            database_damaged(database, "a batch's samples cannot be read");
    }
}

/* A caller's id is below its callee's, so one pass from the top meets each after its callees. */
static void sweep_stacks(struct database *database, struct marks *stacks, struct marks *symbols)
{
    sqlite3_stmt *all = database_select(
        database, SQL("SELECT id, caller, symbol FROM stacks WHERE id >= ? ORDER BY id DESC",
                      SQL_NUMBER(STACK_FIRST)));

    while (database_next(database, all)) {
        int64_t id = sqlite3_column_int64(all, 0);

        if (is_marked(stacks, id)) {
            mark(stacks, sqlite3_column_int64(all, 1));
            mark(symbols, sqlite3_column_int64(all, 2));
        } else {
            database_change(database, SQL("DELETE FROM stacks WHERE id = ?", SQL_NUMBER(id)));
        }
    }
}

static void sweep_symbols(struct database *database, const struct marks *symbols)
{
    sqlite3_stmt *all = database_select(database, SQL("SELECT id FROM symbols ORDER BY id"));

    while (database_next(database, all)) {
        int64_t id = sqlite3_column_int64(all, 0);

        if (!is_marked(symbols, id))
            database_change(database, SQL("DELETE FROM symbols WHERE id = ?", SQL_NUMBER(id)));
    }
}

static void sweep_runs(struct database *database)
{
    database_change(database, SQL("DELETE FROM runs WHERE id IN (SELECT id FROM runs"
                                  " WHERE NOT EXISTS (SELECT 1 FROM batches WHERE run = runs.id)"
                                  " ORDER BY id DESC LIMIT -1 OFFSET ?)",
                                  SQL_NUMBER(EMPTY_RUN_LIMIT)));
    database_change(database, SQL("DELETE FROM guests WHERE id NOT IN (SELECT guest FROM runs)"));
}

/* Rows that are on their way in bring their own stacks, so only stored batches count. */
static bool sweep(struct pruner *pruner, bool is_urgent)
{
    struct database *database = pruner->database;

    database_begin_writing(database);

    int64_t pruned = database_number(database, SQL("SELECT pruned_since_sweep FROM upkeep"));
    int64_t kept = database_number(database, SQL("SELECT sum(size) FROM guests"));

    if (!pruned || (!is_urgent && pruned < kept / SWEEP_DIVISOR))
        return database_end(database, pruner->error);

    struct id_counts ids = sqlite_count_ids(database);
    struct marks stacks = marks_for(ids.stacks), symbols = marks_for(ids.symbols);

    mark_sampled_stacks(database, &stacks);
    sweep_stacks(database, &stacks, &symbols);
    sweep_symbols(database, &symbols);
    sweep_runs(database);
    database_change(database, SQL("UPDATE upkeep SET sweeps = sweeps + 1, pruned_since_sweep = 0"));
    free(stacks.bits);
    free(symbols.bits);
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
        database_script(database, "PRAGMA incremental_vacuum(" VACUUM_SLICE ")");
    }
    database_empty_log(database);
    return database_end(database, pruner->error);
}

static bool measure(struct pruner *pruner)
{
    struct database *database = pruner->database;
    int64_t pages = database_number(database, SQL("PRAGMA page_count"));

    pages -= count_free_pages(database);
    pruner->result->size = pages * database_number(database, SQL("PRAGMA page_size"));
    return database_end(database, pruner->error);
}

bool sqlite_prune(struct store *store, const struct store_limits *limits,
                  struct store_pruning *pruning, struct error *error)
{
    struct pruner pruner = {&sqlite_of(store)->database, pruning, error};
    uint64_t goal = limits->size - limits->size / HEADROOM_DIVISOR;

    if ((limits->keep_since && !prune_by_age(&pruner, limits->keep_since)) ||
        !sweep(&pruner, false) || !measure(&pruner))
        return false;

    /* A batch's size includes stacks that others may still use, so one round may not be enough. */
    while (limits->size && pruning->size > limits->size) {
        uint64_t before = pruning->batches;

        if (!prune_by_size(&pruner, pruning->size - goal) || !sweep(&pruner, true) ||
            !measure(&pruner))
            return false;
        if (pruning->batches == before)
            break;
    }
    return give_space_back(&pruner);
}
