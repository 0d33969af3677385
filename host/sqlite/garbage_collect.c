/* Deleting the stacks, symbols and runs that no batch uses any more. */
#include "host/sqlite/sqlite_store.h"
#include "host/sqlite/sums.h"

struct sweeper {
    struct sqlite_store *store;
    struct database *database;
    int64_t allowed; /* rows that this transaction may still delete */
};

/* One bit for each id. */
static struct id_table marks_for(uint64_t count)
{
    return id_table_of(count / 8 + 1, 1);
}

static void mark(struct id_table *marks, uint64_t id)
{
    uint8_t *bits = id_table_at(marks, id / 8);

    if (bits)
        *bits |= 1 << id % 8;
}

static bool is_marked(struct id_table *marks, uint64_t id)
{
    const uint8_t *bits = id_table_at(marks, id / 8);

    return bits && *bits & 1 << id % 8;
}

static void mark_sampled_stacks(struct database *database, struct id_table *stacks)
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

/* Tells writers that the ids which they remember may be gone. */
static void count_sweep(struct database *database)
{
    database_change(database, SQL("UPDATE upkeep SET sweeps = sweeps + 1"));
}

/* On a full disk the log has room for few changes, so a sweep takes many transactions. */
static void commit_slice(struct sweeper *sweeper)
{
    count_sweep(sweeper->database);
    database_commit_and_continue(sweeper->database);
    sweeper->allowed = sqlite_slice(sweeper->store);
}

static sqlite3_stmt *select_stacks_below(struct database *database, int64_t id)
{
    return database_select(database, SQL("SELECT id, caller, symbol FROM stacks"
                                         " WHERE id >= ? AND id < ? ORDER BY id DESC",
                                         SQL_NUMBER(STACK_FIRST), SQL_NUMBER(id)));
}

/* A caller's id is below its callee's, so one pass from the top meets each after its callees. */
static void sweep_stacks(struct sweeper *sweeper, struct id_table *stacks, struct id_table *symbols)
{
    struct database *database = sweeper->database;
    sqlite3_stmt *rest = select_stacks_below(database, INT64_MAX);

    while (database_next(database, rest)) {
        int64_t id = sqlite3_column_int64(rest, 0);

        if (is_marked(stacks, id)) {
            mark(stacks, sqlite3_column_int64(rest, 1));
            mark(symbols, sqlite3_column_int64(rest, 2));
            continue;
        }
        database_change(database, SQL("DELETE FROM stacks WHERE id = ?", SQL_NUMBER(id)));
        if (--sweeper->allowed == 0) {
            commit_slice(sweeper);
            rest = select_stacks_below(database, id);
        }
    }
}

static void sweep_symbols(struct sweeper *sweeper, struct id_table *symbols)
{
    struct database *database = sweeper->database;

    for (int64_t id = 0;
         (id = database_number(database,
                               SQL("SELECT min(id) FROM symbols WHERE id > ?", SQL_NUMBER(id))));)
        if (!is_marked(symbols, id) &&
            database_change(database, SQL("DELETE FROM symbols WHERE id = ?", SQL_NUMBER(id))) &&
            --sweeper->allowed == 0)
            commit_slice(sweeper);
}

static void sweep_runs(struct sweeper *sweeper, int64_t empty_run_limit)
{
    struct database *database = sweeper->database;

    while (database_change(database,
                           SQL("DELETE FROM runs WHERE id IN (SELECT id FROM runs"
                               " WHERE NOT EXISTS (SELECT 1 FROM batches WHERE run = runs.id)"
                               " ORDER BY id DESC LIMIT ? OFFSET ?)",
                               SQL_NUMBER(sweeper->allowed), SQL_NUMBER(empty_run_limit))) ==
           sweeper->allowed)
        commit_slice(sweeper);
    while (database_change(database, SQL("DELETE FROM guests WHERE id IN (SELECT id FROM guests"
                                         " WHERE id NOT IN (SELECT guest FROM runs) LIMIT ?)",
                                         SQL_NUMBER(sweeper->allowed))) == sweeper->allowed)
        commit_slice(sweeper);
}

/* Rows that are on their way in bring their own stacks, so only stored batches count. */
void sqlite_sweep(struct sqlite_store *store, int64_t empty_run_limit)
{
    struct database *database = &store->database;
    struct sweeper sweeper = {store, database, sqlite_slice(store)};
    struct id_counts ids = sqlite_count_ids(database);
    AUTO(id_table) struct id_table stacks = marks_for(ids.stacks), symbols = marks_for(ids.symbols);

    mark_sampled_stacks(database, &stacks);
    sweep_stacks(&sweeper, &stacks, &symbols);
    sweep_symbols(&sweeper, &symbols);
    sweep_runs(&sweeper, empty_run_limit);
    count_sweep(database);
    database_change(database, SQL("UPDATE upkeep SET pruned_since_sweep = 0"));
}
