#include "host/sqlite/database.h"

#include "common/clock.h"
#include "common/text.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_PATIENCE MINUTE

void database_damaged(struct database *database, const char *what)
{
    if (database->failed)
        return;
    database->failed = true;
    error_set(&database->failure, "the store in %s is damaged: %s", database->name, what);
    error_remedy(&database->failure, "restore it from a backup, or move it aside and start anew");
}

static bool is_out_of_room(int result, int cause)
{
    return result == SQLITE_FULL || ((result == SQLITE_IOERR || result == SQLITE_CANTOPEN) &&
                                     (cause == ENOSPC || cause == EDQUOT || cause == EFBIG));
}

static void fail_as_busy(struct database *database, const char *cause)
{
    error_set(&database->failure, "cannot %s the store in %s: another process %s",
              database->is_writing ? "write to" : "read", database->name, cause);
    error_remedy(&database->failure, "try again when that one has finished");
    database->failure.code = EBUSY;
    database->failed = true;
}

static void fail_as_denied(struct database *database, int cause)
{
    error_system(&database->failure, cause && cause != ENOENT ? cause : EACCES,
                 "cannot %s the store in %s", database->is_writing ? "write to" : "read",
                 database->name);
    error_remedy(&database->failure,
                 "a store is private to its owner: run as that user, or with sudo");
    database->failed = true;
}

static void note_failure(struct database *database)
{
    struct error *error = &database->failure;
    const char *verb = database->is_writing ? "write to" : "read", *name = database->name;
    int result = sqlite3_errcode(database->connection);
    int cause = sqlite3_system_errno(database->connection);

    if (database->failed)
        return;
    /* The statements are right, so a plain error means that a table or column has gone. */
    if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB || result == SQLITE_ERROR) {
        database_damaged(database, sqlite3_errmsg(database->connection));
    } else if (is_out_of_room(result, cause)) {
        error_set(error, "cannot %s the store in %s: the disk is full", verb, name);
        error_remedy(error, "make room on it; the store is intact");
        error->code = ENOSPC;
    } else if (result == SQLITE_BUSY) {
        fail_as_busy(database, "keeps it locked");
    } else if (result == SQLITE_READONLY || result == SQLITE_CANTOPEN) {
        fail_as_denied(database, cause);
    } else {
        error_set(error, "cannot %s the store in %s: %s", verb, name,
                  sqlite3_errmsg(database->connection));
    }
    database->failed = true;
}

static bool check(struct database *database, int result)
{
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE)
        note_failure(database);
    return !database->failed;
}

/* Returns whether to try again. */
static int wait_for_lock(void *context, int tries)
{
    struct database *database = context;

    if (!tries)
        database->lock_wait =
            wait_begin(database->lock_patience ?: LOCK_PATIENCE,
                       "another program's lock on the store in %s", database->name);
    sqlite3_sleep(MIN(tries + 1, 20));
    return wait_may_go_on(&database->lock_wait);
}

bool database_open(struct database *database, const char *path, const char *name, bool to_write,
                   struct error *error)
{
    int flags = SQLITE_OPEN_NOMUTEX | (to_write ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
    int keep = 1;

    database->path = text_copy(path);
    database->name = text_copy(name);
    database->is_writing = to_write;
    /* SQLite opens a file for reading if it cannot for writing. */
    if (check(database, sqlite3_open_v2(path, &database->connection, flags, NULL)) && to_write &&
        sqlite3_db_readonly(database->connection, "main"))
        fail_as_denied(database, access(path, W_OK) != 0 ? errno : 0);
    if (database->failed)
        return database_end(database, error);
    sqlite3_busy_handler(database->connection, wait_for_lock, database);
    /* The file may come from anywhere, and root may be reading it. */
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    /* A reader who cannot write the folder needs the log and its index to be there already. */
    sqlite3_file_control(database->connection, "main", SQLITE_FCNTL_PERSIST_WAL, &keep);
    return true;
}

void database_release(struct database *database)
{
    MAP_EACH (entry, &database->statements)
        sqlite3_finalize(entry->value);
    map_release(&database->statements);
    sqlite3_close(database->connection);
    free(database->path);
    free(database->name);
}

/* All zeros if there is none. */
static struct database_file find_file(const struct database *database, size_t number)
{
    static const char *const suffixes[DATABASE_FILES] = {"", "-wal", "-shm"};
    AUTO_FREE char *path = text_format("%s%s", database->path, suffixes[number]);
    struct stat status;

    return stat(path, &status) == 0 ? (struct database_file){status.st_dev, status.st_ino}
                                    : (struct database_file){0};
}

void database_pin_files(struct database *database)
{
    for (size_t i = 0; i < DATABASE_FILES; i++)
        database->files[i] = find_file(database, i);
    database->is_pinned = true;
}

/* This failure takes the place of any other, which it may have caused. */
static void check_files(struct database *database)
{
    for (size_t i = 0; database->is_pinned && i < DATABASE_FILES; i++) {
        struct database_file found = find_file(database, i), pinned = database->files[i];

        if (found.device == pinned.device && found.inode == pinned.inode)
            continue;
        error_set(&database->failure, "the store in %s was removed or replaced while in use",
                  database->name);
        error_remedy(&database->failure,
                     "put it back if that was a mistake, and run the command again");
        database->failure.code = ESTALE;
        database->failed = true;
    }
}

void database_script(struct database *database, const char *sql)
{
    if (!database->failed)
        check(database, sqlite3_exec(database->connection, sql, NULL, NULL, NULL));
}

/* SQLite does not wait by itself when two processes turn on the log at once. */
void database_configure(struct database *database, const char *sql)
{
    struct wait wait = wait_begin(LOCK_PATIENCE, "another program's lock on the store");
    int result;

    database->is_writing = true;
    while ((result = sqlite3_exec(database->connection, sql, NULL, NULL, NULL)) == SQLITE_BUSY &&
           wait_may_go_on(&wait))
        sqlite3_sleep(10);
    check(database, result);
}

void database_begin_reading(struct database *database)
{
    database->is_writing = false;
    database_script(database, "BEGIN");
}

void database_begin_writing(struct database *database)
{
    database->is_writing = true;
    database_script(database, "BEGIN IMMEDIATE");
}

static bool is_in_transaction(const struct database *database)
{
    return database->connection && !sqlite3_get_autocommit(database->connection);
}

static void commit(struct database *database)
{
    MAP_EACH (entry, &database->statements)
        sqlite3_reset(entry->value);
    if (is_in_transaction(database))
        database_script(database, "COMMIT");
}

static int64_t data_version(struct database *database)
{
    return database_number(database, SQL("PRAGMA data_version"));
}

void database_commit_and_continue(struct database *database)
{
    int64_t before = data_version(database);

    commit(database);
    database_empty_log(database);
    database_begin_writing(database);
    if (data_version(database) != before && !database->failed)
        fail_as_busy(database, "wrote to it meanwhile");
}

bool database_end(struct database *database, struct error *error)
{
    commit(database);
    check_files(database);
    if (!database->failed)
        return true;
    if (is_in_transaction(database))
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    *error = database->failure;
    database->failed = false;
    return false;
}

static int bind_value(sqlite3_stmt *statement, int place, const struct sql_value *value)
{
    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, place, value->number);
    if (value->type == SQLITE_TEXT)
        return sqlite3_bind_text(statement, place, value->bytes, -1, SQLITE_STATIC);
    /* A null pointer would bind NULL, not an empty blob. */
    return sqlite3_bind_blob64(statement, place, value->bytes ? value->bytes : "", value->number,
                               SQLITE_STATIC);
}

sqlite3_stmt *database_select(struct database *database, const char *sql,
                              const struct sql_value *values)
{
    sqlite3_stmt *statement = map_get(&database->statements, (uintptr_t)sql);

    if (database->failed)
        return NULL;
    if (!statement) {
        if (!check(database, sqlite3_prepare_v2(database->connection, sql, -1, &statement, NULL)))
            return NULL;
        map_put(&database->statements, (uintptr_t)sql, statement);
    }
    sqlite3_reset(statement);
    for (int i = 0; values[i].type; i++)
        check(database, bind_value(statement, i + 1, &values[i]));
    return statement;
}

bool database_next(struct database *database, sqlite3_stmt *selection)
{
    if (database->failed)
        return false;

    int result = sqlite3_step(selection);

    return check(database, result) && result == SQLITE_ROW;
}

int64_t database_number(struct database *database, const char *sql, const struct sql_value *values)
{
    sqlite3_stmt *selection = database_select(database, sql, values);
    int64_t number = database_next(database, selection) ? sqlite3_column_int64(selection, 0) : 0;

    sqlite3_reset(selection);
    return number;
}

int64_t database_change(struct database *database, const char *sql, const struct sql_value *values)
{
    database_number(database, sql, values);
    return database->failed ? 0 : sqlite3_changes(database->connection);
}

int64_t database_insert(struct database *database, const char *sql, const struct sql_value *values)
{
    database_number(database, sql, values);
    return sqlite3_last_insert_rowid(database->connection);
}

const char *database_text(sqlite3_stmt *selection, int column)
{
    const char *text = (const char *)sqlite3_column_text(selection, column);

    return text ? text : "";
}

struct cursor database_blob(sqlite3_stmt *selection, int column)
{
    const void *bytes = sqlite3_column_blob(selection, column);

    return cursor_over(bytes, sqlite3_column_bytes(selection, column));
}

void database_empty_log(struct database *database)
{
    if (database->failed)
        return;
    database->is_writing = true;
    sqlite3_busy_handler(database->connection, NULL, NULL);

    int result = sqlite3_wal_checkpoint_v2(database->connection, NULL, SQLITE_CHECKPOINT_TRUNCATE,
                                           NULL, NULL);

    if (result != SQLITE_BUSY)
        check(database, result);
    sqlite3_busy_handler(database->connection, wait_for_lock, database);
}
