#include "common/log.h"
#include "common/progress.h"
#include "host/sqlite/scan.h"
#include "host/sqlite/sqlite_store.h"
#include "host/sqlite/subtotals.h"
#include "host/sqlite/sums.h"
#include "host/store/missing_data.h"
#include "host/store/row_details.h"
#include "report/profile/batch_loader.h"

/* Stacks that were first seen together have neighbouring ids, and a step costs less than a seek. */
#define STACKS_AT_ONCE 32

struct stored_stack {
    uint64_t caller, symbol; /* no symbol has the id 0 */
    uint64_t address, depth;
    uint32_t line;
};

struct loaded_symbol {
    const char *name; /* NULL until it is loaded */
    const char *file;
    uint32_t module, frame_kind;
};

struct unloaded_stack {
    uint64_t id;
    uint32_t frame;
};

struct sqlite_load {
    struct database *database;
    struct profile *profile;
    struct subtotals *subtotals;
    ARRAY(struct guest_history) guests;

    struct id_table symbols, stored; /* of loaded_symbol and stored_stack */
    struct id_table stacks;          /* of the profile's numbers; 0 until it is loaded */

    ARRAY(struct unloaded_stack) unloaded;
    size_t batch_count;
    struct progress_line progress;
};

static void sqlite_load_auto(struct sqlite_load *query)
{
    subtotals_free(query->subtotals);
    ARRAY_RELEASE(&query->guests);
    id_table_release(&query->symbols);
    id_table_release(&query->stored);
    id_table_release(&query->stacks);
    ARRAY_RELEASE(&query->unloaded);
    progress_end(&query->progress);
}

static const struct loaded_symbol *load_symbol(struct sqlite_load *query, uint64_t id)
{
    struct loaded_symbol *symbol = id_table_at(&query->symbols, id);

    if (!symbol || symbol->name)
        return symbol;

    sqlite3_stmt *found = database_select(
        query->database,
        SQL("SELECT module_kind, path, build_id, name, frame_kind, file FROM symbols WHERE id = ?",
            SQL_NUMBER(id)));

    if (!database_next(query->database, found))
        return NULL;

    struct cursor build_id = database_blob(found, 2);
    struct profile_module module = {.kind = sqlite3_column_int(found, 0),
                                    .path = database_text(found, 1),
                                    .build_id = build_id.bytes,
                                    .build_id_size = MIN(build_id.size, BUILD_ID_LIMIT)};

    symbol->module = profile_add_module(query->profile, module);
    symbol->name = profile_text(query->profile, database_text(found, 3));
    symbol->frame_kind = sqlite3_column_int(found, 4);
    symbol->file = profile_text(query->profile, database_text(found, 5));
    return symbol;
}

static void read_stacks_around(struct sqlite_load *query, uint64_t id)
{
    uint64_t first = id - id % STACKS_AT_ONCE;
    sqlite3_stmt *found = database_select(
        query->database,
        SQL("SELECT id, caller, symbol, address, depth, line FROM stacks WHERE id >= ? AND id < ?",
            SQL_NUMBER(first), SQL_NUMBER(first + STACKS_AT_ONCE)));

    while (database_next(query->database, found)) {
        struct stored_stack *stack = id_table_at(&query->stored, sqlite3_column_int64(found, 0));

        if (stack)
            *stack = (struct stored_stack){
                sqlite3_column_int64(found, 1), sqlite3_column_int64(found, 2),
                sqlite3_column_int64(found, 3), sqlite3_column_int64(found, 4),
                sqlite3_column_int64(found, 5)};
    }
}

/* Loads a stack's innermost frame, and moves `id` on to its caller. */
static bool load_frame(struct sqlite_load *query, uint64_t *id)
{
    const struct stored_stack *stack = id_table_at(&query->stored, *id);

    if (!stack->symbol)
        read_stacks_around(query, *id);

    const struct loaded_symbol *symbol = load_symbol(query, stack->symbol);

    if (!symbol || stack->caller >= *id)
        return false;

    uint32_t frame = profile_add_frame(
        query->profile,
        (struct source_frame){symbol->module, stack->address, stack->depth, symbol->name,
                              symbol->file, symbol->frame_kind, stack->line});

    ARRAY_PUSH(&query->unloaded, (struct unloaded_stack){*id, frame});
    *id = stack->caller;
    return true;
}

static uint32_t *number_of(struct sqlite_load *query, uint64_t id)
{
    return id_table_at(&query->stacks, id);
}

static uint32_t load_stack(void *context, uint64_t id)
{
    struct sqlite_load *query = context;

    while (id >= STACK_FIRST && !*number_of(query, id)) {
        if (query->unloaded.count == STACK_DEPTH_LIMIT || !load_frame(query, &id)) {
            database_damaged(query->database, "a stack is missing");
            id = STACK_TRUNCATED;
        }
    }

    uint32_t stack = id < STACK_FIRST ? id : *number_of(query, id);

    while (query->unloaded.count) {
        const struct unloaded_stack *callee = &query->unloaded.items[--query->unloaded.count];

        stack = *number_of(query, callee->id) =
            profile_add_stack(query->profile, callee->frame, stack);
    }
    return stack;
}

/* For the sums of a process that another run was sampling for all but `share` of the batch. */
static bool load_share(struct sqlite_load *query, struct profile_sample like, struct cursor sums,
                       double share)
{
    struct profile *profile = query->profile;
    uint64_t period = profile->samplings.items[like.sampling].period;
    struct profile_sample total = like;
    double carry = 0;

    for (struct stored_sum stored = {0}; sums_next(&sums, period, &stored);) {
        struct profile_sample sum = like;

        if (stored.stack >= query->stacks.count)
            return false;
        total.count += sum.count = stored.count;
        total.weight += sum.weight = stored.weight;
        if (!overlap_cut(profile, &sum, share, &carry))
            continue;
        sum.stack = needs_stack(profile, &sum) ? load_stack(query, stored.stack) : STACK_COMPLETE;
        profile_add_sum(profile, sum);
    }
    overlap_leave_out(profile, &total, share);
    return !sums.failed;
}

static bool load_sums(struct sqlite_load *query, const struct batch_header *header,
                      const Virtprof__RowDetails *details, struct cursor sums)
{
    struct profile *profile = query->profile;
    struct sum_group group;

    overlap_begin(profile, header);
    while (sums_next_group(&sums, &group)) {
        if (group.thread >= details->n_threads)
            return false;

        const Virtprof__RowThread *thread = details->threads[group.thread];
        struct profile_sample like = {
            .time = header->start + header->duration / 2,
            .thread = details_add_thread(profile, header->guest, header->run, thread,
                                         details_label_set(details, thread->labels),
                                         details_label_set(details, thread->attributes)),
            .sampling = header->sampling,
        };

        profile_set_kind(profile, &like, group.kind);

        double share = overlap_share(profile, &like);

        if (share == 1 ? !subtotals_add(query->subtotals, like, group.sums)
                       : !load_share(query, like, group.sums, share))
            return false;
    }
    overlap_end(profile);
    return !sums.failed;
}

static bool load_batch(struct sqlite_load *query, const char *guest_name, struct cursor run_id,
                       int64_t start, struct cursor packed_details, struct cursor sums)
{
    AUTO(details) Virtprof__RowDetails *details = details_unpack(packed_details, start);

    if (!details || run_id.size != RUN_ID_SIZE)
        return false;

    uint32_t guest = details_add_guest(query->profile, guest_name, details);
    struct batch_header header = batch_header_of(run_id.bytes, guest, start);

    return !details_add_header(query->profile, details, &header) ||
           load_sums(query, &header, details, sums);
}

static void find_nearest_batches(struct sqlite_load *query, int64_t id, struct guest_history *guest)
{
    int64_t since = query->profile->filter->since;

    guest->heard_before =
        database_number(query->database, SQL("SELECT start + duration FROM batches"
                                             " WHERE guest = ? AND is_sampled AND start < ?"
                                             " ORDER BY start DESC",
                                             SQL_NUMBER(id), SQL_NUMBER(since)));
    guest->heard_after =
        database_number(query->database, SQL("SELECT start FROM batches"
                                             " WHERE guest = ? AND is_sampled AND start >= ?"
                                             " ORDER BY start",
                                             SQL_NUMBER(id), SQL_NUMBER(since)));
}

struct guest_load {
    struct sqlite_load *query;
    struct guest_history *guest;
};

static void load_row(void *context, struct cursor run_id, sqlite3_stmt *row)
{
    const struct guest_load *load = context;
    struct sqlite_load *query = load->query;
    struct database *database = query->database;

    load->guest->was_heard |= sqlite3_column_int(row, COLUMN_IS_SAMPLED);
    if (!load_batch(query, load->guest->name, run_id, sqlite3_column_int64(row, COLUMN_START),
                    database_blob(row, COLUMN_DETAILS), database_blob(row, COLUMN_SUMS)))
        database_damaged(database, "a batch cannot be read");
    if (!profile_check_size(query->profile, &database->failure))
        database->failed = true;
    query->batch_count++;
    if (query->profile->shows_progress && progress_is_due(&query->progress))
        log_status("reading the store: %zu batches, now of %s", query->batch_count,
                   load->guest->name);
}

static void load_guest(struct sqlite_load *query, int64_t id, struct guest_history *guest)
{
    struct database *database = query->database;
    const struct profile_filter *filter = query->profile->filter;

    sqlite_scan(database, id, filter->since, filter->until ?: INT64_MAX, load_row,
                &(struct guest_load){query, guest});
    if (!subtotals_flush(query->subtotals))
        database_damaged(database, "a batch cannot be read");
    if (!guest->was_heard)
        find_nearest_batches(query, id, guest);
    guest->lacks_agent =
        !guest->was_heard && !guest->heard_before && !guest->heard_after && !guest->pruned_until;
}

bool sqlite_query(struct store *store, struct profile *profile, struct error *error)
{
    struct database *database = &sqlite_of(store)->database;
    AUTO(sqlite_load) struct sqlite_load query = {.database = database, .profile = profile};

    database_begin_reading(database);

    struct id_counts ids = sqlite_count_ids(database);

    query.symbols = id_table_of(ids.symbols, sizeof(struct loaded_symbol));
    query.stored = id_table_of(ids.stacks, sizeof(struct stored_stack));
    query.stacks = id_table_of(ids.stacks, sizeof(uint32_t));
    query.subtotals = subtotals_new(profile, &query.stacks, load_stack, &query);

    sqlite3_stmt *guests = database_select(
        database, SQL("SELECT id, name, pruned_since, pruned_until FROM guests ORDER BY name"));

    while (database_next(database, guests)) {
        struct guest_history guest = {.name = profile_text(profile, database_text(guests, 1)),
                                      .pruned_since = sqlite3_column_int64(guests, 2),
                                      .pruned_until = sqlite3_column_int64(guests, 3)};

        guest.is_wanted = filter_matches(&profile->filter->guests, guest.name);
        if (guest.is_wanted)
            load_guest(&query, sqlite3_column_int64(guests, 0), &guest);
        ARRAY_PUSH(&query.guests, guest);
    }
    if (!database_end(database, error))
        return false;
    missing_data_explain(profile, query.guests.items, query.guests.count);
    return profile_check_size(profile, error);
}
