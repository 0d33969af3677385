#include "common/clock.h"
#include "common/hash.h"
#include "host/sqlite/sqlite_store.h"
#include "host/sqlite/sums.h"

#include <string.h>

/* 24 MiB once all are in use. A stack that loses its slot is looked up again. */
#define KNOWN_STACK_SLOTS (1 << 20)

/* About what each takes on disk besides its text and blobs, with its indexes. */
#define BATCH_OVERHEAD 120
#define SYMBOL_OVERHEAD 60
#define STACK_OVERHEAD 64

/* For thinning. A writer that waits for the lock tries it every 20 ms. */
#define SUMS_WITH_ROW 1024
#define SLICE_TIME (100 * MILLISECOND)
#define SLICE_PAUSE (30 * MILLISECOND)

struct known_stack {
    struct content_key key;
    int64_t id;
};

/* One row on its way in. */
struct sqlite_insert {
    struct sqlite_store *store;
    struct database *database;
    const struct row *row;
    int64_t *stack_ids, *symbol_ids; /* by the row's numbers; 0 until they are known */
    int64_t size;                    /* that it adds to the store */
};

#define SQL_KEY(key) SQL_BLOB((key).bytes, sizeof((key).bytes))

static int64_t store_symbol(struct sqlite_insert *appending, uint32_t number)
{
    const struct row *row = appending->row;
    const struct row_symbol *symbol = &row->symbols.items[number];
    const char *path = row_text(row, symbol->path), *name = row_text(row, symbol->name);
    const char *file = row_text(row, symbol->file);
    int64_t *id = &appending->symbol_ids[number];

    if (!*id)
        *id = database_number(appending->database,
                              SQL("SELECT id FROM symbols WHERE key = ?", SQL_KEY(symbol->key)));
    if (*id)
        return *id;
    *id = database_insert(appending->database,
                          SQL("INSERT INTO symbols VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                              SQL_KEY(symbol->key), SQL_NUMBER(symbol->module_kind), SQL_TEXT(path),
                              SQL_BLOB(row_text(row, symbol->build_id), symbol->build_id_size),
                              SQL_TEXT(name), SQL_NUMBER(symbol->frame_kind), SQL_TEXT(file)));
    appending->size +=
        SYMBOL_OVERHEAD + strlen(path) + strlen(name) + strlen(file) + symbol->build_id_size;
    return *id;
}

static struct known_stack *slot_for(struct sqlite_store *store, const struct content_key *key)
{
    return &store->known_stacks[hash_bytes(key, sizeof(*key)) % KNOWN_STACK_SLOTS];
}

static bool find_stack(struct sqlite_insert *appending, uint32_t number)
{
    const struct content_key *key = &appending->row->stacks.items[number].key;
    int64_t *id = &appending->stack_ids[number];

    if (number < STACK_FIRST || *id)
        return true;

    struct known_stack *slot = slot_for(appending->store, key);

    if (slot->id && memcmp(&slot->key, key, sizeof(*key)) == 0)
        *id = slot->id;
    else
        *id = database_number(appending->database,
                              SQL("SELECT id FROM stacks WHERE key = ?", SQL_KEY(*key)));
    if (*id)
        *slot = (struct known_stack){*key, *id};
    return *id != 0;
}

static void insert_stack(struct sqlite_insert *appending, uint32_t number)
{
    const struct row_stack *stack = &appending->row->stacks.items[number];
    int64_t symbol = store_symbol(appending, stack->symbol);
    int64_t id = database_insert(
        appending->database,
        SQL("INSERT INTO stacks VALUES (NULL, ?, ?, ?, ?, ?, ?)", SQL_KEY(stack->key),
            SQL_NUMBER(appending->stack_ids[stack->caller]), SQL_NUMBER(symbol),
            SQL_NUMBER(stack->address), SQL_NUMBER(stack->depth), SQL_NUMBER(stack->line)));

    appending->stack_ids[number] = id;
    appending->size += STACK_OVERHEAD;
    *slot_for(appending->store, &stack->key) = (struct known_stack){stack->key, id};
}

/* A stored stack has all its callers stored, under lower ids. */
static int64_t store_stack(struct sqlite_insert *appending, uint32_t number)
{
    uint32_t missing[STACK_DEPTH_LIMIT];
    size_t count = 0;

    for (uint32_t at = number; !find_stack(appending, at);
         at = appending->row->stacks.items[at].caller)
        missing[count++] = at;
    while (count)
        insert_stack(appending, missing[--count]);
    return appending->stack_ids[number];
}

/* Stores the stacks that are new, and encodes the sums. Returns the size of what it stored. */
static int64_t store_samples(struct sqlite_store *store, const struct row *row, struct buffer *out)
{
    AUTO_FREE int64_t *stack_ids = allocate(row->stacks.count, sizeof(int64_t));
    AUTO_FREE int64_t *symbol_ids = allocate(row->symbols.count, sizeof(int64_t));
    AUTO_FREE struct stored_sum *sums = allocate(row->sums.count, sizeof(*sums));
    struct sqlite_insert appending = {store, &store->database, row, stack_ids, symbol_ids, 0};

    stack_ids[STACK_TRUNCATED] = STACK_TRUNCATED;
    for (size_t i = 0; i < row->sums.count; i++) {
        const struct row_sum *sum = &row->sums.items[i];

        sums[i] = (struct stored_sum){sum->thread, sum->kind, store_stack(&appending, sum->stack),
                                      sum->count, sum->weight};
    }
    sums_write(sums, row->sums.count, row->period, out);
    return appending.size;
}

static int64_t add_guest(struct database *database, const char *name)
{
    return database_number(database, SQL("SELECT id FROM guests WHERE name = ?", SQL_TEXT(name)))
               ?: database_insert(database,
                                  SQL("INSERT INTO guests (name) VALUES (?)", SQL_TEXT(name)));
}

/* A run belongs to a guest, so one that claims another's id gets a run of its own. */
static int64_t add_run(struct database *database, const uint8_t *run_id, int64_t guest)
{
    return database_number(database, SQL("SELECT id FROM runs WHERE run_id = ? AND guest = ?",
                                         SQL_BLOB(run_id, RUN_ID_SIZE), SQL_NUMBER(guest)))
               ?: database_insert(database, SQL("INSERT INTO runs (run_id, guest) VALUES (?, ?)",
                                                SQL_BLOB(run_id, RUN_ID_SIZE), SQL_NUMBER(guest)));
}

/* Their stacks are left for a sweep. */
static void delete_rows_within(struct database *database, const struct row *row, int64_t guest,
                               int64_t run)
{
    int64_t size = database_number(
        database, SQL("SELECT sum(size) FROM batches WHERE run = ? AND number BETWEEN ? AND ?",
                      SQL_NUMBER(run), SQL_NUMBER(row_first_number(row)), SQL_NUMBER(row->number)));

    database_change(database, SQL("DELETE FROM batches WHERE run = ? AND number BETWEEN ? AND ?",
                                  SQL_NUMBER(run), SQL_NUMBER(row_first_number(row)),
                                  SQL_NUMBER(row->number)));
    database_change(database, SQL("UPDATE guests SET size = size - ? WHERE id = ?",
                                  SQL_NUMBER(size), SQL_NUMBER(guest)));
    database_change(database, SQL("UPDATE upkeep SET pruned_since_sweep = pruned_since_sweep + ?",
                                  SQL_NUMBER(size)));
}

static void insert_row(struct sqlite_store *store, const struct row *row, int64_t guest,
                       int64_t run)
{
    struct database *database = &store->database;
    AUTO(buffer) struct buffer sums = {0};
    int64_t size = store_samples(store, row, &sums);

    size += BATCH_OVERHEAD + row->details.size + sums.size + row->receipts.size;
    database_insert(database, SQL("INSERT INTO batches"
                                  " VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, x''))",
                                  SQL_NUMBER(guest), SQL_NUMBER(run), SQL_NUMBER(row->number),
                                  SQL_NUMBER(row->start), SQL_NUMBER(row->duration),
                                  SQL_NUMBER(row->fingerprint), SQL_NUMBER(row->digest),
                                  SQL_NUMBER(size), SQL_NUMBER(row->is_sampled),
                                  SQL_BLOB(row->details.bytes, row->details.size),
                                  SQL_BLOB(sums.bytes, sums.size),
                                  SQL_BLOB(row->receipts.bytes, row->receipts.size)));
    database_change(database,
                    SQL("UPDATE runs SET highest_batch = ?1, clock_offset = ?2"
                        " WHERE id = ?3 AND highest_batch < ?1",
                        SQL_NUMBER(row->number), SQL_NUMBER(row->clock_offset), SQL_NUMBER(run)));
    database_change(database, SQL("UPDATE guests SET size = size + ?,"
                                  " longest_batch = max(longest_batch, ?) WHERE id = ?",
                                  SQL_NUMBER(size), SQL_NUMBER(row->duration), SQL_NUMBER(guest)));
}

/* Thinning replaces only what is all there, since a batch may have been pruned meanwhile. */
static enum row_outcome append_row(struct sqlite_store *store, const struct row *row, bool replaces)
{
    struct database *database = &store->database;
    int64_t guest = add_guest(database, row->guest);
    int64_t run = add_run(database, row->run_id, guest);
    AUTO(array) receipt_list stored = {0};
    bool is_within =
        sqlite_find_receipts(database, run, row_first_number(row), row->number, &stored);
    enum row_outcome outcome = receipts_judge(&stored, row);

    if (outcome != (replaces ? ROW_REPEATED : ROW_STORED))
        return outcome;
    if (!is_within)
        return ROW_CLASHED;
    if (stored.count)
        delete_rows_within(database, row, guest, run);
    else if (database_number(database,
                             SQL("SELECT 1 FROM runs WHERE id = ? AND highest_pruned >= ?",
                                 SQL_NUMBER(run), SQL_NUMBER(row->number))))
        return ROW_PRUNED;
    insert_row(store, row, guest, run);
    return ROW_STORED;
}

static void forget_stacks(struct sqlite_store *store)
{
    free(TAKE(store->known_stacks));
}

static void begin_commit(struct sqlite_store *store)
{
    database_begin_writing(&store->database);

    /* The sweep may have been another process's. */
    int64_t sweeps = database_number(&store->database, SQL("SELECT sweeps FROM upkeep"));

    if (sweeps != store->known_sweeps)
        forget_stacks(store);
    store->known_sweeps = sweeps;
    if (!store->known_stacks)
        store->known_stacks = allocate(KNOWN_STACK_SLOTS, sizeof(struct known_stack));
}

static bool end_commit(struct sqlite_store *store, struct error *error)
{
    if (database_end(&store->database, error))
        return true;
    forget_stacks(store); /* some were rolled back */
    return false;
}

static bool commit_rows(struct sqlite_store *store, struct row *const *rows, size_t count,
                        bool replaces, struct error *error)
{
    begin_commit(store);
    for (size_t i = 0; i < count && !store->database.failed; i++)
        rows[i]->outcome = append_row(store, rows[i], replaces);
    return end_commit(store, error);
}

bool sqlite_append(struct store *base, struct row *const *rows, size_t count, struct error *error)
{
    struct sqlite_store *store = sqlite_of(base);
    uint64_t incoming = 0;

    for (size_t i = 0; i < count; i++)
        incoming += row_memory(rows[i]);
    if (!sqlite_check_space(store, incoming, error) ||
        !commit_rows(store, rows, count, false, error))
        return false;
    sqlite_fill_ballast(store);
    return true;
}

/*
 * A thinned row can bring a hundred thousand new stacks, so they go in ahead of it, with pauses in
 * which others can commit. Any that a sweep takes meanwhile are stored again with the row.
 */
static bool store_stacks_ahead(struct sqlite_store *store, const struct row *row,
                               struct error *error)
{
    for (size_t next = 0; row->sums.count - next > SUMS_WITH_ROW;) {
        AUTO_FREE int64_t *stack_ids = allocate(row->stacks.count, sizeof(int64_t));
        AUTO_FREE int64_t *symbol_ids = allocate(row->symbols.count, sizeof(int64_t));
        struct sqlite_insert appending = {store, &store->database, row, stack_ids, symbol_ids, 0};

        stack_ids[STACK_TRUNCATED] = STACK_TRUNCATED;
        begin_commit(store);
        for (int64_t end = clock_monotonic() + SLICE_TIME;
             next < row->sums.count && clock_monotonic() < end; next++)
            store_stack(&appending, row->sums.items[next].stack);
        if (!end_commit(store, error))
            return false;
        sqlite3_sleep(SLICE_PAUSE / MILLISECOND);
    }
    return true;
}

/* It makes room, so it may take some of the space that appends leave free. */
bool sqlite_replace(struct store *base, struct row *const *rows, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!store_stacks_ahead(sqlite_of(base), rows[i], error))
            return false;
    return commit_rows(sqlite_of(base), rows, count, true, error);
}
