/* Stored batches as rows again, for another store. */
#include "host/sqlite/sqlite_store.h"
#include "host/sqlite/sums.h"
#include "host/store/row_details.h"

/* What is known of a stored stack or symbol, and its number in the row that last had it. */
struct exported_stack {
    struct row_stack stack; /* its symbol and caller are ids */
    bool is_loaded;
    uint32_t number;
    uint64_t row;
};

struct exported_symbol {
    uint32_t number;
    uint64_t row;
};

struct row_exporter {
    struct database *database;
    struct id_counts ids;
    struct exported_stack *stacks; /* by id */
    struct exported_symbol *symbols;
    uint64_t row_count; /* with the one that is being made */
};

static bool read_key(sqlite3_stmt *selection, int column, void *key)
{
    struct cursor blob = database_blob(selection, column);

    if (blob.size == sizeof(struct content_key))
        memcpy(key, blob.bytes, blob.size);
    return blob.size == sizeof(struct content_key);
}

static uint32_t add_text(struct row *row, const char *text)
{
    return row_add_bytes(row, text, strlen(text) + 1);
}

static bool add_symbol(struct row_exporter *exporter, struct row *row, uint64_t id)
{
    if (exporter->symbols[id].row == exporter->row_count)
        return true;

    struct row_symbol symbol;
    sqlite3_stmt *found =
        database_select(exporter->database, SQL("SELECT key, module_kind, path, build_id, name, "
                                                "frame_kind, file FROM symbols WHERE id = ?",
                                                SQL_NUMBER(id)));

    if (!database_next(exporter->database, found) || !read_key(found, 0, &symbol.key))
        return false;

    struct cursor build_id = database_blob(found, 3);

    symbol.module_kind = sqlite3_column_int(found, 1);
    symbol.path = add_text(row, database_text(found, 2));
    symbol.name = add_text(row, database_text(found, 4));
    symbol.frame_kind = sqlite3_column_int(found, 5);
    symbol.file = add_text(row, database_text(found, 6));
    symbol.build_id = row_add_bytes(row, build_id.bytes, build_id.size);
    symbol.build_id_size = build_id.size;
    exporter->symbols[id] = (struct exported_symbol){row->symbols.count, exporter->row_count};
    ARRAY_PUSH(&row->symbols, symbol);
    return true;
}

static bool load_stack(struct row_exporter *exporter, uint64_t id)
{
    struct exported_stack *known = &exporter->stacks[id];

    if (known->is_loaded)
        return true;

    sqlite3_stmt *found = database_select(
        exporter->database,
        SQL("SELECT key, symbol, caller, address, depth, line FROM stacks WHERE id = ?",
            SQL_NUMBER(id)));

    if (!database_next(exporter->database, found) || !read_key(found, 0, &known->stack.key))
        return false;
    known->stack.symbol = sqlite3_column_int64(found, 1);
    known->stack.caller = sqlite3_column_int64(found, 2);
    known->stack.address = sqlite3_column_int64(found, 3);
    known->stack.depth = sqlite3_column_int64(found, 4);
    known->stack.line = sqlite3_column_int64(found, 5);
    known->is_loaded = known->stack.symbol < exporter->ids.symbols && known->stack.caller < id;
    return known->is_loaded;
}

/* Adds whichever of a stack and its callers the row lacks, outermost first. */
static bool add_stack(struct row_exporter *exporter, struct row *row, uint64_t id)
{
    uint32_t missing[STACK_DEPTH_LIMIT];
    size_t count = 0;

    if (id >= exporter->ids.stacks)
        return false;
    for (; id >= STACK_FIRST && exporter->stacks[id].row != exporter->row_count;
         id = exporter->stacks[id].stack.caller) {
        if (count == STACK_DEPTH_LIMIT || !load_stack(exporter, id))
            return false;
        missing[count++] = id;
    }
    while (count) {
        struct exported_stack *known = &exporter->stacks[missing[--count]];
        struct row_stack stack = known->stack;

        if (!add_symbol(exporter, row, stack.symbol))
            return false;
        stack.symbol = exporter->symbols[stack.symbol].number;
        stack.caller = exporter->stacks[stack.caller].number;
        known->number = row->stacks.count;
        known->row = exporter->row_count;
        ARRAY_PUSH(&row->stacks, stack);
    }
    return true;
}

static bool add_sums(struct row_exporter *exporter, struct row *row, struct cursor sums,
                     size_t thread_count)
{
    struct sum_group group;

    while (sums_next_group(&sums, &group)) {
        for (struct stored_sum sum = {0}; sums_next(&group.sums, row->period, &sum);) {
            if (!add_stack(exporter, row, sum.stack))
                return false;
            ARRAY_PUSH(&row->sums,
                       (struct row_sum){group.thread, exporter->stacks[sum.stack].number,
                                        group.kind, sum.count, sum.weight});
            row->sample_count += sum.count;
        }
        if (group.sums.failed || group.thread >= thread_count)
            return false;
    }
    return !sums.failed;
}

static struct row *make_row(struct row_exporter *exporter, sqlite3_stmt *batch)
{
    uint8_t run_id[RUN_ID_SIZE];
    struct row_origin origin = {.guest = database_text(batch, 0),
                                .run_id = run_id,
                                .host_time = sqlite3_column_int64(batch, 2),
                                .fingerprint = sqlite3_column_int64(batch, 3)};
    struct cursor packed = database_blob(batch, 5);
    AUTO(details) Virtprof__RowDetails *details = details_unpack(packed, origin.host_time);

    if (!details || !read_key(batch, 1, run_id))
        return NULL;

    AUTO(row) struct row *row = row_new_empty(details->batch, &origin);

    exporter->row_count++;
    row->digest = sqlite3_column_int64(batch, 4);
    buffer_append(&row->details, packed.bytes, packed.size);
    return add_sums(exporter, row, database_blob(batch, 6), details->n_threads) ? TAKE(row) : NULL;
}

bool sqlite_export(struct store *store, row_taker *take, void *context, struct error *error)
{
    struct database *database = &sqlite_of(store)->database;
    struct row_exporter exporter = {.database = database};

    database_begin_reading(database);
    exporter.ids = sqlite_count_ids(database);

    AUTO_FREE void *stacks = exporter.stacks =
        allocate(exporter.ids.stacks, sizeof(*exporter.stacks));
    AUTO_FREE void *symbols = exporter.symbols =
        allocate(exporter.ids.symbols, sizeof(*exporter.symbols));
    sqlite3_stmt *batches = database_select(
        database, SQL("SELECT name, run_id, start, fingerprint, digest, details, sums"
                      " FROM batches b CROSS JOIN runs ON runs.id = run"
                      " CROSS JOIN guests ON guests.id = b.guest ORDER BY b.id"));

    exporter.stacks[STACK_TRUNCATED].number = STACK_TRUNCATED;
    while (database_next(database, batches)) {
        struct row *row = make_row(&exporter, batches);

        if (!row)
            database_damaged(database, "a batch cannot be read");
        else if (!take(context, row, &database->failure))
            database->failed = true;
    }
    return database_end(database, error);
}
