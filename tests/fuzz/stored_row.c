/* A damaged row in a real store, reported on: its details after a length, and then its sums. */
#include "common/text.h"
#include "host/store/store.h"
#include "report/export/formats.h"
#include "tests/fuzz/fuzz.h"

#include <sqlite3.h>

/* The last stack names a symbol that is not there. */
static const char surroundings[] =
    "PRAGMA synchronous = OFF;"
    "INSERT INTO guests (id, name) VALUES (1, 'guest');"
    "INSERT INTO runs (id, run_id, guest) VALUES (1, zeroblob(16), 1);"
    "INSERT INTO batches VALUES (1, 1, 1, 1, 1000000000, 1000000000, 0, 0, 0, 1, x'', x'', NULL);"
    "INSERT INTO symbols VALUES (1, x'01', 0, '/bin/app', x'', 'main', 0, '');"
    "INSERT INTO stacks VALUES (2, x'02', 0, 1, 16, 0, 0), (3, x'03', 2, 1, 32, 4, 7),"
    "  (4, x'04', 1, 1, 48, 0, 0), (5, x'05', 3, 9, 0, 0, 0);";

static struct store *store;
static sqlite3_stmt *damage;

static void make_store(void)
{
    AUTO_FREE char *folder = text_format("%s/store-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    AUTO_FREE char *path = text_format("%s/" STORE_FILE_NAME, (char *)must_have(mkdtemp(folder)));
    struct error error;
    sqlite3 *database;

    store = must_have(store_open(folder, STORE_WRITE, &error));
    require(sqlite3_open(path, &database) == SQLITE_OK &&
            sqlite3_exec(database, surroundings, NULL, NULL, NULL) == SQLITE_OK &&
            sqlite3_prepare_v2(database, "UPDATE batches SET details = ?, sums = ?", -1, &damage,
                               NULL) == SQLITE_OK);
}

static void bind_bytes(int place, struct cursor bytes)
{
    sqlite3_bind_blob64(damage, place, bytes.size ? (const void *)bytes.bytes : "", bytes.size,
                        SQLITE_TRANSIENT);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    struct error error;

    if (!store)
        make_store();
    bind_bytes(1, cursor_slice(&input, cursor_u16(&input)));
    bind_bytes(2, cursor_slice(&input, cursor_left(&input)));
    require(sqlite3_step(damage) == SQLITE_DONE && sqlite3_reset(damage) == SQLITE_OK);

    const struct format *format = format_find("text", &error);
    AUTO(profile) struct profile *profile = profile_new(NULL, format->time_step);
    struct view view = {.profile = profile, .width = 80};

    if (store_query(store, profile, &error)) {
        profile_finish(profile);
        require(key_parse(NULL, &view.key, &error));
        format->write(&view, nowhere());
    }
    return 0;
}
