/* Opening and making a store in a folder. */
#include "host/sqlite/sqlite_store.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCHEMA_VERSION 2
#define APPLICATION_ID 0x76707266 /* "vprf" */

/*
 * Version 1, which a new store is migrated from like any other. Times are nanoseconds since 1970 by
 * the host's clock. docs/reference/storage.md explains the rest.
 */
static const char schema[] =
    "CREATE TABLE guests ("
    "  id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,"
    "  size INTEGER NOT NULL DEFAULT 0, longest_batch INTEGER NOT NULL DEFAULT 0,"
    "  pruned_since INTEGER, pruned_until INTEGER);"
    "CREATE TABLE runs ("
    "  id INTEGER PRIMARY KEY, run_id BLOB NOT NULL, guest INTEGER NOT NULL,"
    "  clock_offset INTEGER NOT NULL DEFAULT 0, highest_batch INTEGER NOT NULL DEFAULT 0,"
    "  highest_pruned INTEGER NOT NULL DEFAULT 0, UNIQUE (run_id, guest));"
    "CREATE TABLE batches ("
    "  id INTEGER PRIMARY KEY, guest INTEGER NOT NULL, run INTEGER NOT NULL,"
    "  number INTEGER NOT NULL, start INTEGER NOT NULL, duration INTEGER NOT NULL,"
    "  fingerprint INTEGER NOT NULL, digest INTEGER NOT NULL, size INTEGER NOT NULL,"
    "  is_sampled INTEGER NOT NULL, details BLOB NOT NULL, sums BLOB NOT NULL,"
    "  UNIQUE (run, number));"
    "CREATE INDEX batches_by_time ON batches (guest, start);"
    "CREATE INDEX sampled_batches ON batches (guest, start) WHERE is_sampled;"
    "CREATE TABLE symbols ("
    "  id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, module_kind INTEGER NOT NULL,"
    "  path TEXT NOT NULL, build_id BLOB NOT NULL, name TEXT NOT NULL);"
    "CREATE TABLE stacks ("
    "  id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, caller INTEGER NOT NULL,"
    "  symbol INTEGER NOT NULL, address INTEGER NOT NULL, depth INTEGER NOT NULL);"
    "INSERT INTO stacks VALUES (0, x'00', 0, 0, 0, 0), (1, x'01', 0, 0, 0, 0);"
    "CREATE TABLE upkeep (sweeps INTEGER NOT NULL, pruned_since_sweep INTEGER NOT NULL);"
    "INSERT INTO upkeep VALUES (0, 0);";

static const char migration[] =
    "ALTER TABLE symbols ADD COLUMN frame_kind INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE symbols ADD COLUMN file TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE stacks ADD COLUMN line INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE batches ADD COLUMN receipts BLOB;"
    "CREATE INDEX thinned_batches ON batches (guest, start) WHERE receipts NOT NULL;"
    "CREATE INDEX unthinned_batches ON batches (guest, start) WHERE receipts IS NULL;";

/* A reader may have no right to migrate. These are its connection's alone, and hide the tables. */
static const char views_of_version_1[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TEMP VIEW symbols AS SELECT id, key, module_kind, path, build_id, name,"
    "  0 AS frame_kind, '' AS file FROM main.symbols;"
    "CREATE TEMP VIEW stacks AS SELECT id, key, caller, symbol, address, depth,"
    "  0 AS line FROM main.stacks;"
    "CREATE TEMP VIEW batches AS SELECT *, NULL AS receipts FROM main.batches;";

/* Only for an empty file: in another they write to no effect, which a full disk refuses. */
static const char file_settings[] = "PRAGMA page_size = 8192;"
                                    "PRAGMA auto_vacuum = INCREMENTAL;";

static const char writer_settings[] = "PRAGMA journal_mode = WAL;"
                                      "PRAGMA synchronous = FULL;"
                                      "PRAGMA journal_size_limit = 16777216;"
                                      "PRAGMA secure_delete = OFF;"
                                      "PRAGMA temp_store = MEMORY;"
                                      "PRAGMA cache_size = -32768;";

static bool make_folder(const char *folder)
{
    AUTO_FREE char *path = text_copy(folder);

    for (char *at = path + 1; *at; at++) {
        if (*at != '/' || at[1] == '/' || !at[1])
            continue;
        *at = '\0';
        mkdir(path, 0777); /* a failure that matters will show below */
        *at = '/';
    }
    return mkdir(folder, 0700) == 0 || errno == EEXIST;
}

static bool refuse_other(const char *folder, const char *what, struct error *error)
{
    error_set(error, "%s is not a virtprof store: its " STORE_FILE_NAME " is %s", folder, what);
    return error_remedy(error, "give --store another folder");
}

static bool explain_failure(const char *verb, const char *folder, struct error *error)
{
    struct stat status;
    int cause = errno;

    if (cause == ENOTDIR && stat(folder, &status) == 0) {
        error_set(error, "%s is a file, and a store is a folder", folder);
        return error_remedy(error, "if it is a recording: virtprof report %s", folder);
    }
    if (cause == ENOENT && stat(folder, &status) == 0)
        error_set(error, "%s is not a virtprof store: it has no " STORE_FILE_NAME, folder);
    else
        error_system(error, cause, "cannot %s the store in %s", verb, folder);
    if (cause == EACCES)
        return error_remedy(error, "run as its owner or with sudo, or name another with --store");
    return error_remedy(error, "give --store the folder that 'virtprof collect' or 'import' uses");
}

/*
 * SQLite would let everyone read a new file, but gives the log the mode and owner of one that
 * exists. Closing a descriptor drops the locks of every thread on that file, so none is opened.
 */
bool sqlite_make_file(const char *folder, const char *path)
{
    struct stat status;

    if (mknod(path, S_IFREG | 0600, 0) != 0)
        return errno == EEXIST;
    /* An import under sudo must not lock the collector out of its own folder. */
    if (geteuid() == 0 && stat(folder, &status) == 0 &&
        lchown(path, status.st_uid, status.st_gid) != 0)
        log_debug("%s stays root's", path);
    return true;
}

static bool prepare_file(const char *folder, const char *path, enum store_access access,
                         struct error *error)
{
    struct stat status;

    if (access != STORE_READ && !(make_folder(folder) && sqlite_make_file(folder, path)))
        return explain_failure("make", folder, error);
    if (stat(path, &status) != 0)
        return explain_failure("open", folder, error);
    return S_ISREG(status.st_mode) || refuse_other(folder, "not a file", error);
}

static bool is_blank(struct database *database)
{
    return !database_number(database, SQL("SELECT count(*) FROM sqlite_master"));
}

/* Changes nothing, so that a file that is refused stays as it was. */
static bool check_version(struct database *database, enum store_access access, struct error *error)
{
    database_begin_reading(database);

    bool blank = is_blank(database);
    int64_t application = database_number(database, SQL("PRAGMA application_id"));
    int64_t version = database_number(database, SQL("PRAGMA user_version"));

    if (!database_end(database, error))
        return false;
    if (blank && access != STORE_READ)
        return true;
    if (application != APPLICATION_ID)
        return refuse_other(database->name, blank ? "empty" : "another program's", error);
    if (version > SCHEMA_VERSION) {
        error_set(error,
                  "the store in %s is from a newer virtprof: its version is %" PRId64
                  ", and this one knows up to %d",
                  database->name, version, SCHEMA_VERSION);
        return error_remedy(error, "upgrade virtprof");
    }
    return true;
}

static bool is_migrated(struct database *database)
{
    return database_number(database, SQL("PRAGMA user_version")) == SCHEMA_VERSION;
}

static bool prepare_to_read(struct database *database, struct error *error)
{
    if (!is_migrated(database))
        database_configure(database, views_of_version_1);
    return database_end(database, error);
}

/* A collector locks its store's folder, and a newer one has migrated the store by then. */
static bool check_for_older_collector(const char *folder, struct error *error)
{
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    error_set(error, "the collector of an older virtprof is using the store in %s", folder);
    return error_remedy(error,
                        "stop it, or restart it with this version, which migrates the store");
}

/* In one transaction, so that a store is of one version or the other, whenever this is killed. */
static bool prepare_to_write(struct database *database, struct error *error)
{
    AUTO_FREE char *stamp = text_format("PRAGMA application_id = %d; PRAGMA user_version = %d",
                                        APPLICATION_ID, SCHEMA_VERSION);

    if (is_blank(database))
        database_configure(database, file_settings);
    else if (!is_migrated(database) && !check_for_older_collector(database->name, error))
        return false;
    database_configure(database, writer_settings);
    if (!is_migrated(database))
        database_begin_writing(database);
    if (is_blank(database))
        database_script(database, schema);
    if (!is_migrated(database)) {
        database_script(database, migration);
        database_script(database, stamp);
    }
    database_pin_files(database);
    return database_end(database, error);
}

static struct store *sqlite_open(const char *folder, enum store_access access, struct error *error)
{
    struct sqlite_store *sqlite = NEW(struct sqlite_store);
    AUTO(store) struct store *store = &sqlite->base;
    struct database *database = &sqlite->database;
    /* SQLite would take a path that starts with "file:" for a URI. */
    AUTO_FREE char *path = text_format("%s%s/" STORE_FILE_NAME, *folder == '/' ? "" : "./", folder);

    store->backend = &sqlite_backend;
    if (!prepare_file(folder, path, access, error) ||
        !database_open(database, path, folder, access != STORE_READ, error) ||
        !check_version(database, access, error) ||
        !(access != STORE_READ ? prepare_to_write : prepare_to_read)(database, error))
        return NULL;
    database->lock_patience = access == STORE_COLLECT ? SECOND / 2 : 0;
    return TAKE(store);
}

static void sqlite_close(struct store *store)
{
    database_release(&sqlite_of(store)->database);
    free(sqlite_of(store)->known_stacks);
    free(store);
}

struct id_counts sqlite_count_ids(struct database *database)
{
    uint64_t stack = database_number(database, SQL("SELECT max(id) FROM stacks"));
    uint64_t symbol = database_number(database, SQL("SELECT max(id) FROM symbols"));

    if (stack < ID_LIMIT && symbol < ID_LIMIT)
        return (struct id_counts){MAX(stack + 1, STACK_FIRST), symbol + 1};
    database_damaged(database, "an id is out of range");
    return (struct id_counts){STACK_FIRST, 1};
}

/* A thinned row has the number of its last batch, so the first one past `last` may have some. */
bool sqlite_find_receipts(struct database *database, int64_t run, uint64_t first, uint64_t last,
                          receipt_list *receipts)
{
    sqlite3_stmt *rows =
        database_select(database, SQL("SELECT number, fingerprint, digest, receipts FROM batches"
                                      " WHERE run = ? AND number >= ? ORDER BY number",
                                      SQL_NUMBER(run), SQL_NUMBER(MIN(first, INT64_MAX))));
    bool is_within = true;

    for (uint64_t number = 0; number < last && database_next(database, rows);) {
        struct cursor packed = database_blob(rows, 3);
        size_t before = receipts->count;

        number = sqlite3_column_int64(rows, 0);
        receipts_add(receipts,
                     (struct store_receipt){number, sqlite3_column_int64(rows, 1),
                                            sqlite3_column_int64(rows, 2)},
                     packed, first, last);
        is_within &=
            receipts->count == before || receipts->count - before >= packed.size / RECEIPT_SIZE;
    }
    sqlite3_reset(rows);
    return is_within;
}

static bool sqlite_find_run(struct store *store, const char *guest, const uint8_t *run_id,
                            uint64_t first, uint64_t last, struct store_run *run,
                            struct error *error)
{
    struct database *database = &sqlite_of(store)->database;

    database_begin_reading(database);

    sqlite3_stmt *runs = database_select(
        database, SQL("SELECT runs.id, highest_batch, clock_offset FROM runs, guests"
                      " WHERE run_id = ? AND guest = guests.id AND name = ?",
                      SQL_BLOB(run_id, RUN_ID_SIZE), SQL_TEXT(guest)));

    if (database_next(database, runs)) {
        run->highest_batch = sqlite3_column_int64(runs, 1);
        run->clock_offset = sqlite3_column_int64(runs, 2);
        sqlite_find_receipts(database, sqlite3_column_int64(runs, 0), first, last, &run->receipts);
    }
    return database_end(database, error);
}

static bool sqlite_find_guests(struct store *store, const uint8_t *run_id, struct intern *names,
                               struct error *error)
{
    struct database *database = &sqlite_of(store)->database;

    database_begin_reading(database);

    sqlite3_stmt *guests = database_select(
        database, SQL("SELECT name FROM runs, guests WHERE run_id = ? AND guest = guests.id",
                      SQL_BLOB(run_id, RUN_ID_SIZE)));

    while (database_next(database, guests))
        intern_add_text(names, database_text(guests, 0));
    return database_end(database, error);
}

static bool sqlite_list_guests(struct store *store, struct store_guests *guests,
                               struct error *error)
{
    struct database *database = &sqlite_of(store)->database;

    database_begin_reading(database);

    sqlite3_stmt *all = database_select(
        database, SQL("SELECT name,"
                      " (SELECT min(start) FROM batches WHERE guest = guests.id AND is_sampled),"
                      " start + duration, details FROM guests CROSS JOIN batches last ON last.id ="
                      " (SELECT id FROM batches WHERE guest = guests.id AND is_sampled"
                      "  ORDER BY start DESC) ORDER BY name"));

    while (database_next(database, all))
        if (!store_guests_add(guests, database_text(all, 0), sqlite3_column_int64(all, 1),
                              sqlite3_column_int64(all, 2), database_blob(all, 3)))
            database_damaged(database, "a batch cannot be read");
    return database_end(database, error);
}

/* The first such hour of each guest. */
static bool sqlite_list_unthinned(struct store *store, UNUSED const char *host, int64_t before,
                                  struct store_hours *hours, struct error *error)
{
    struct database *database = &sqlite_of(store)->database;

    database_begin_reading(database);

    sqlite3_stmt *guests =
        database_select(database, SQL("SELECT name, (SELECT min(start) FROM batches"
                                      "  WHERE guest = guests.id AND receipts IS NULL) AS oldest"
                                      " FROM guests WHERE oldest < ? ORDER BY oldest",
                                      SQL_NUMBER(before)));

    while (database_next(database, guests))
        store_hours_add(hours, database_text(guests, 0),
                        sqlite3_column_int64(guests, 1) / HOUR * HOUR);
    return database_end(database, error);
}

const struct store_backend sqlite_backend = {
    .open = sqlite_open,
    .close = sqlite_close,
    .append = sqlite_append,
    .export = sqlite_export,
    .find_run = sqlite_find_run,
    .find_guests = sqlite_find_guests,
    .query = sqlite_query,
    .list_guests = sqlite_list_guests,
    .prune = sqlite_prune,
    .find_expiry = sqlite_find_expiry,
    .list_unthinned = sqlite_list_unthinned,
    .export_hour = sqlite_export_hour,
    .replace = sqlite_replace,
};
