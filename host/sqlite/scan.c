#include "host/sqlite/scan.h"

/* An index knows only starts, and no row that is wanted starts before the first bound. */
#define IN_RANGE                                                                    \
    "guest = ?1 AND start >= ?2 - (SELECT longest_batch FROM guests WHERE id = ?1)" \
    " AND start < ?3 AND start + max(duration, 1) > ?2"
#define RUN_ID "(SELECT run_id FROM runs WHERE id = run)"

/* `run` is at a row of sqlite_scan()'s selection. The plus keeps SQLite to the index on time. */
static void scan_run(struct database *database, int64_t guest, sqlite3_stmt *run,
                     row_visitor *visit, void *context)
{
    sqlite3_stmt *rows = database_select(
        database,
        SQL("SELECT " ROW_COLUMNS " FROM batches WHERE receipts IS NULL"
            " AND guest = ? AND +run = ? AND start BETWEEN ? AND ? ORDER BY start",
            SQL_NUMBER(guest), SQL_NUMBER(sqlite3_column_int64(run, 0)),
            SQL_NUMBER(sqlite3_column_int64(run, 1)), SQL_NUMBER(sqlite3_column_int64(run, 2))));

    while (database_next(database, rows))
        visit(context, database_blob(run, 3), rows);
}

void sqlite_scan(struct database *database, int64_t guest, int64_t since, int64_t until,
                 row_visitor *visit, void *context)
{
    sqlite3_stmt *thinned =
        database_select(database, SQL("SELECT " ROW_COLUMNS ", " RUN_ID " FROM batches"
                                      " WHERE receipts NOT NULL AND " IN_RANGE " ORDER BY start",
                                      SQL_NUMBER(guest), SQL_NUMBER(since), SQL_NUMBER(until)));

    while (database_next(database, thinned))
        visit(context, database_blob(thinned, ROW_COLUMN_COUNT), thinned);

    sqlite3_stmt *runs = database_select(
        database, SQL("SELECT run, min(start), max(start), " RUN_ID " FROM batches"
                      " WHERE receipts IS NULL AND " IN_RANGE " GROUP BY +run ORDER BY 2, 4",
                      SQL_NUMBER(guest), SQL_NUMBER(since), SQL_NUMBER(until)));

    while (database_next(database, runs))
        scan_run(database, guest, runs, visit, context);
}
