/* Stored batches as rows again, for another store or for thinning. */
#include "host/sqlite/scan.h"
#include "host/sqlite/sqlite_store.h"
#include "host/sqlite/sums.h"
#include "host/store/row_details.h"

/* What is known of a stored symbol or stack, and its number in the row that last had it. */
struct exported_symbol {
    uint32_t loaded; /* its number among the exporter's */
    uint32_t number;
    uint64_t row; /* 0 until it is loaded */
};

struct exported_stack {
    struct row_stack stack; /* without its symbol and caller */
    uint64_t symbol, caller;
    uint32_t number;
    uint64_t row;
};

struct row_exporter {
    struct database *database;
    row_taker *take;
    void *context;

    struct id_table stacks, symbols;
    struct row *loaded; /* holds only symbols */
    uint64_t row_count; /* with the one that is being made */
    const char *guest;
};

static void row_exporter_auto(struct row_exporter *exporter)
{
    id_table_release(&exporter->stacks);
    id_table_release(&exporter->symbols);
    row_free(exporter->loaded);
}

static struct exported_stack *stack_at(struct row_exporter *exporter, uint64_t id)
{
    return id_table_at(&exporter->stacks, id);
}

static struct row_exporter begin_export(struct store *store, row_taker *take, void *context)
{
    struct row_exporter exporter = {&sqlite_of(store)->database, take, context,
                                    .loaded = NEW(struct row)};

    database_begin_reading(exporter.database);

    struct id_counts ids = sqlite_count_ids(exporter.database);

    exporter.stacks = id_table_of(ids.stacks, sizeof(struct exported_stack));
    exporter.symbols = id_table_of(ids.symbols, sizeof(struct exported_symbol));
    stack_at(&exporter, STACK_TRUNCATED)->number = STACK_TRUNCATED;
    return exporter;
}

static bool read_key(sqlite3_stmt *selection, int column, struct content_key *key)
{
    struct cursor blob = database_blob(selection, column);

    if (blob.size == sizeof(*key))
        memcpy(key, blob.bytes, blob.size);
    return blob.size == sizeof(*key);
}

static bool load_symbol(struct row_exporter *exporter, uint64_t id, struct exported_symbol *known)
{
    struct row *loaded = exporter->loaded;
    struct row_symbol symbol = {0};
    sqlite3_stmt *found =
        database_select(exporter->database, SQL("SELECT key, module_kind, path, build_id, name, "
                                                "frame_kind, file FROM symbols WHERE id = ?",
                                                SQL_NUMBER(id)));

    if (!database_next(exporter->database, found) || !read_key(found, 0, &symbol.key))
        return false;

    struct cursor build_id = database_blob(found, 3);

    symbol.module_kind = sqlite3_column_int(found, 1);
    symbol.path = row_add_text(loaded, database_text(found, 2));
    symbol.name = row_add_text(loaded, database_text(found, 4));
    symbol.frame_kind = sqlite3_column_int(found, 5);
    symbol.file = row_add_text(loaded, database_text(found, 6));
    symbol.build_id = row_add_bytes(loaded, build_id.bytes, build_id.size);
    symbol.build_id_size = build_id.size;
    known->loaded = loaded->symbols.count;
    ARRAY_PUSH(&loaded->symbols, symbol);
    return true;
}

/* Gives its number in the row. */
static bool add_symbol(struct row_exporter *exporter, struct row *row, uint64_t id,
                       uint32_t *number)
{
    struct exported_symbol *known = id_table_at(&exporter->symbols, id);

    if (!known || (!known->row && !load_symbol(exporter, id, known)))
        return false;
    if (known->row != exporter->row_count)
        known->number = row_copy_symbol(row, exporter->loaded, known->loaded);
    known->row = exporter->row_count;
    *number = known->number;
    return true;
}

static bool load_stack(struct row_exporter *exporter, uint64_t id, struct exported_stack *known)
{
    sqlite3_stmt *found = database_select(
        exporter->database,
        SQL("SELECT key, symbol, caller, address, depth, line FROM stacks WHERE id = ?",
            SQL_NUMBER(id)));

    if (!database_next(exporter->database, found) || !read_key(found, 0, &known->stack.key))
        return false;
    known->symbol = sqlite3_column_int64(found, 1);
    known->caller = sqlite3_column_int64(found, 2);
    known->stack.address = sqlite3_column_int64(found, 3);
    known->stack.depth = sqlite3_column_int64(found, 4);
    known->stack.line = sqlite3_column_int64(found, 5);
    return known->caller < id;
}

/* Adds whichever of a stack and its callers the row lacks, outermost first. */
static bool add_stack(struct row_exporter *exporter, struct row *row, uint64_t id)
{
    struct exported_stack *missing[STACK_DEPTH_LIMIT], *known = stack_at(exporter, id);
    size_t count = 0;

    if (!known)
        return false;
    while (id >= STACK_FIRST && known->row != exporter->row_count) {
        if (count == STACK_DEPTH_LIMIT || (!known->row && !load_stack(exporter, id, known)))
            return false;
        missing[count++] = known;
        id = known->caller;
        known = stack_at(exporter, id);
    }
    while (count) {
        struct exported_stack *callee = missing[--count];
        struct row_stack stack = callee->stack;

        if (!add_symbol(exporter, row, callee->symbol, &stack.symbol))
            return false;
        stack.caller = known->number;
        callee->number = row->stacks.count;
        callee->row = exporter->row_count;
        ARRAY_PUSH(&row->stacks, stack);
        known = callee;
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
                       (struct row_sum){group.thread, stack_at(exporter, sum.stack)->number,
                                        group.kind, sum.count, sum.weight});
            row->sample_count += sum.count;
        }
        if (group.sums.failed || group.thread >= thread_count)
            return false;
    }
    return !sums.failed;
}

static struct row *make_row(struct row_exporter *exporter, struct cursor run_id,
                            sqlite3_stmt *batch)
{
    struct row_origin origin = {.guest = exporter->guest,
                                .run_id = run_id.bytes,
                                .host_time = sqlite3_column_int64(batch, COLUMN_START),
                                .fingerprint = sqlite3_column_int64(batch, COLUMN_FINGERPRINT)};
    struct cursor packed = database_blob(batch, COLUMN_DETAILS);
    struct cursor receipts = database_blob(batch, COLUMN_RECEIPTS);
    AUTO(details) Virtprof__RowDetails *details = details_unpack(packed, origin.host_time);

    if (!details || run_id.size != RUN_ID_SIZE ||
        receipts.size / RECEIPT_SIZE != (details->thinned ? details->thinned->batch_count : 0))
        return NULL;

    AUTO(row) struct row *row = row_new_empty(details->batch, &origin);

    exporter->row_count++;
    row->digest = sqlite3_column_int64(batch, COLUMN_DIGEST);
    buffer_append(&row->details, packed.bytes, packed.size);
    buffer_append(&row->receipts, receipts.bytes, receipts.size);
    if (!add_sums(exporter, row, database_blob(batch, COLUMN_SUMS), details->n_threads))
        return NULL;
    return TAKE(row);
}

static void export_row(void *context, struct cursor run_id, sqlite3_stmt *batch)
{
    struct row_exporter *exporter = context;
    struct database *database = exporter->database;
    struct row *row = make_row(exporter, run_id, batch);

    if (!row)
        database_damaged(database, "a batch cannot be read");
    else if (!exporter->take(exporter->context, row, &database->failure))
        database->failed = true;
}

bool sqlite_export(struct store *store, row_taker *take, void *context, struct error *error)
{
    AUTO(row_exporter) struct row_exporter exporter = begin_export(store, take, context);
    sqlite3_stmt *batches = database_select(
        exporter.database, SQL("SELECT " ROW_COLUMNS ", run_id, name"
                               " FROM batches b CROSS JOIN runs ON runs.id = run"
                               " CROSS JOIN guests ON guests.id = b.guest ORDER BY b.id"));

    while (database_next(exporter.database, batches)) {
        exporter.guest = database_text(batches, ROW_COLUMN_COUNT + 1);
        export_row(&exporter, database_blob(batches, ROW_COLUMN_COUNT), batches);
    }
    return database_end(exporter.database, error);
}

bool sqlite_export_hour(struct store *store, const struct store_hour *hour, row_taker *take,
                        void *context, struct error *error)
{
    AUTO(row_exporter) struct row_exporter exporter = begin_export(store, take, context);
    int64_t guest = database_number(
        exporter.database, SQL("SELECT id FROM guests WHERE name = ?", SQL_TEXT(hour->guest)));

    exporter.guest = hour->guest;
    sqlite_scan(exporter.database, guest, hour->start, hour->start + HOUR, export_row, &exporter);
    return database_end(exporter.database, error);
}
