/*
 * A connection to a SQLite file.
 *
 * As with a cursor, a failure sticks: later statements do nothing and give no rows, until
 * database_end() rolls back and reports it. So a transaction is written straight through, and
 * checked once. Statements are string literals, and values reach them only by being bound.
 */
#pragma once

#include "common/cursor.h"
#include "common/error.h"
#include "common/map.h"
#include "common/wait.h"

#include <sqlite3.h>
#include <sys/types.h>

#define DATABASE_FILES 3 /* itself, its log and the log's index */

struct database_file {
    dev_t device;
    ino_t inode;
};

/* Starts as all zeros. */
struct database {
    sqlite3 *connection;
    char *path;
    char *name;            /* for messages */
    struct map statements; /* prepared, by the address of their text */
    bool is_writing, failed;
    struct error failure;
    int64_t lock_patience; /* for another writer; 0 for a minute */
    struct wait lock_wait;
    bool is_pinned;
    struct database_file files[DATABASE_FILES];
};

bool database_open(struct database *database, const char *path, const char *name, bool to_write,
                   struct error *error);
void database_release(struct database *database);
/*
 * SQLite goes on writing to files that have been deleted. From now on, database_end() fails with
 * ESTALE unless the path still leads to the files that are open.
 */
void database_pin_files(struct database *database);

/* A transaction. One that reads sees one moment, whatever is written meanwhile. */
void database_begin_reading(struct database *database);
void database_begin_writing(struct database *database);
/* Commits, empties the log and writes on. It fails if another writer got in between. */
void database_commit_and_continue(struct database *database);
/* Also ends statements that ran outside a transaction. */
bool database_end(struct database *database, struct error *error);
/* Fails the transaction, because `what` makes no sense. */
void database_damaged(struct database *database, const char *what);

struct sql_value {
    int type; /* SQLITE_INTEGER, SQLITE_TEXT or SQLITE_BLOB; 0 ends a list */
    int64_t number;
    const void *bytes; /* must last for as long as the statement is used */
};

/* clang-format off */
#define SQL_NUMBER(value) {SQLITE_INTEGER, (int64_t)(value), NULL}
#define SQL_TEXT(text) {SQLITE_TEXT, -1, (text)}
#define SQL_BLOB(bytes, size) {SQLITE_BLOB, (int64_t)(size), (bytes)}
/* clang-format on */
#define SQL(text, ...) "" text, ((const struct sql_value[]){{0}, ##__VA_ARGS__, {0}} + 1)

/* These take their last two arguments from SQL("... ?, ?", SQL_NUMBER(1), SQL_TEXT("a")). */
sqlite3_stmt *database_select(struct database *database, const char *sql,
                              const struct sql_value *values);
/* The first column of the first row; 0 if there is none. */
int64_t database_number(struct database *database, const char *sql, const struct sql_value *values);
/* Returns how many rows it changed. */
int64_t database_change(struct database *database, const char *sql, const struct sql_value *values);
/* Returns the new row's id. */
int64_t database_insert(struct database *database, const char *sql, const struct sql_value *values);
/* Several statements that take no values. */
void database_script(struct database *database, const char *sql);
/* The same for settings, which cannot be changed in a transaction. */
void database_configure(struct database *database, const char *sql);

/* Moves to a selection's next row. */
bool database_next(struct database *database, sqlite3_stmt *selection);
/* Never NULL. */
const char *database_text(sqlite3_stmt *selection, int column);
struct cursor database_blob(sqlite3_stmt *selection, int column);

/* Moves the log into the file and cuts both to size, as far as readers allow without waiting. */
void database_empty_log(struct database *database);
