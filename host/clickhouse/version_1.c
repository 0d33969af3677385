/*
 * A batch was a row of `batches`, whose `piece` named its rows of `sums`, one for each thread and
 * kind. Those named stacks by key. A stack named its caller, and in `jump` one further out, so that
 * all frames can be had in a logarithmic number of rounds.
 */
#include "host/clickhouse/version_1.h"

#include "common/log.h"
#include "common/pair_table.h"
#include "host/clickhouse/clickhouse_store.h"
#include "host/clickhouse/packed_sums.h"
#include "host/store/row_details.h"

/* Past this many, those of earlier guests are forgotten. */
#define STACK_LIMIT 2000000

struct old_stack {
    uint32_t caller, symbol; /* places */
    uint64_t address, depth;
    bool is_fetched;
};

struct old_stacks {
    uint32_t day;
    struct intern stack_keys, symbol_keys;
    ARRAY(struct old_stack) stacks;
    struct row *holder;        /* of the symbols, with their texts */
    struct pair_table symbols; /* its numbers by place, plus one */
    uint32_t stacks_asked, symbols_asked;
};

/* A row on its way out. The tables give its numbers by place, plus one. */
struct old_batch {
    struct row *row;
    uint64_t sample_count;
    uint32_t thread_count;
    struct pair_table symbols, stacks;
};

static uint32_t want_stack(struct old_stacks *old, struct content_key key)
{
    uint32_t place = intern_add(&old->stack_keys, &key, sizeof(key), NULL);

    if (place == old->stacks.count)
        ARRAY_PUSH(&old->stacks, (struct old_stack){0});
    return place;
}

static void forget_stacks(struct old_stacks *old)
{
    intern_release(&old->stack_keys);
    intern_release(&old->symbol_keys);
    ARRAY_RELEASE(&old->stacks);
    row_free(old->holder);
    pair_table_release(&old->symbols);
}

static void begin_stacks(struct old_stacks *old, uint32_t day)
{
    *old = (struct old_stacks){day, .holder = NEW(struct row), .stacks_asked = STACK_FIRST};
    pair_table_reserve(&old->symbols, 1);
    for (uint32_t root = 0; root < STACK_FIRST; root++)
        want_stack(old, (struct content_key){{root}});
}

struct old_stacks *old_stacks_new(uint32_t day)
{
    struct old_stacks *old = NEW(struct old_stacks);

    begin_stacks(old, day);
    return old;
}

void old_stacks_free(struct old_stacks *stacks)
{
    if (stacks)
        forget_stacks(stacks);
    free(stacks);
}

/* Selects the key and then `columns`, for the keys that were not asked for yet. */
static struct result_set look_up(struct http_client *client, uint32_t day, const char *table,
                                 const char *columns, const struct intern *keys, uint32_t *asked)
{
    AUTO(buffer) struct buffer wanted = {0};

    while (*asked < keys->count)
        buffer_append(&wanted, intern_key(keys, (*asked)++), sizeof(struct content_key));
    if (!wanted.size)
        return (struct result_set){0};
    return client_select(client, EXTERNAL_TABLES({"wanted", "key FixedString(16)", &wanted}),
                         "SELECT DISTINCT key, %s FROM %s PREWHERE day = %" PRIu32
                         " AND key IN wanted",
                         columns, table, day);
}

static void fetch_stacks(struct old_stacks *old, struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply =
        look_up(client, old->day, "stacks", "caller, jump, symbol, address, depth",
                &old->stack_keys, &old->stacks_asked);

    while (client_next(client, &reply)) {
        uint32_t place = want_stack(old, take_key(&reply.rows));
        struct old_stack stack = {want_stack(old, take_key(&reply.rows)), .is_fetched = true};

        want_stack(old, take_key(&reply.rows));

        struct content_key symbol = take_key(&reply.rows);

        stack.symbol = intern_add(&old->symbol_keys, &symbol, sizeof(symbol), NULL);
        stack.address = cursor_u64(&reply.rows);
        stack.depth = cursor_u64(&reply.rows);
        old->stacks.items[place] = stack;
    }
}

static void fetch_symbols(struct old_stacks *old, struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply =
        look_up(client, old->day, "symbols", "module_kind, path, build_id, name", &old->symbol_keys,
                &old->symbols_asked);

    while (client_next(client, &reply)) {
        struct row_symbol symbol = {.key = take_key(&reply.rows)};

        symbol.module_kind = cursor_u32(&reply.rows);

        AUTO_FREE char *path = take_text(&reply.rows);
        struct cursor build_id = take_bytes(&reply.rows);
        AUTO_FREE char *name = take_text(&reply.rows);

        symbol.plain_key = symbol.key;
        symbol.path = row_add_text(old->holder, path);
        symbol.name = row_add_text(old->holder, name);
        symbol.file = row_add_text(old->holder, "");
        symbol.build_id = row_add_bytes(old->holder, build_id.bytes, build_id.size);
        symbol.build_id_size = build_id.size;
        ARRAY_PUSH(&old->holder->symbols, symbol);
        pair_table_add(&old->symbols,
                       intern_find(&old->symbol_keys, &symbol.key, sizeof(symbol.key)), 0,
                       old->holder->symbols.count);
    }
}

/* Where the store has lost frames, the stack is cut short, as its reports showed it. */
static uint32_t add_stack(const struct old_stacks *old, struct old_batch *batch, uint32_t place)
{
    uint32_t missing[STACK_DEPTH_LIMIT], known;
    size_t count = 0;

    while (!(known = pair_table_slot(&batch->stacks, place, 0)->value) &&
           count < STACK_DEPTH_LIMIT && old->stacks.items[place].is_fetched &&
           pair_table_slot(&old->symbols, old->stacks.items[place].symbol, 0)->value) {
        missing[count++] = place;
        place = old->stacks.items[place].caller;
    }

    struct row *row = batch->row;
    uint32_t number = known ? known - 1 : STACK_TRUNCATED;

    while (count) {
        const struct old_stack *stack = &old->stacks.items[place = missing[--count]];
        uint32_t symbol =
            pair_table_add(&batch->symbols, stack->symbol, 0, row->symbols.count + 1) - 1;

        if (symbol == row->symbols.count)
            row_copy_symbol(row, old->holder,
                            pair_table_slot(&old->symbols, stack->symbol, 0)->value - 1);
        row_add_stack(row, (struct row_stack){.symbol = symbol,
                                              .caller = number,
                                              .address = stack->address,
                                              .depth = stack->depth});
        number = pair_table_add(&batch->stacks, place, 0, row->stacks.count) - 1;
    }
    return number;
}

/* Its sums name places among the old stacks, for now. */
static void take_series(struct old_stacks *old, struct old_batch *batch, struct cursor *reply)
{
    Virtprof__RowThread thread = VIRTPROF__ROW_THREAD__INIT;
    uint32_t kind = cursor_u32(reply);
    AUTO_FREE char *process_name = thread.process_name = take_text(reply);
    AUTO_FREE char *thread_name = thread.thread_name = take_text(reply);

    thread.pid = cursor_u32(reply);
    thread.tid = cursor_u32(reply);
    thread.process_start = cursor_u64(reply);
    row_add_thread(batch->row, &thread);

    struct cursor keys = cursor_slice(reply, cursor_uleb(reply) * sizeof(struct content_key));
    struct cursor counts = cursor_slice(reply, cursor_uleb(reply) * sizeof(uint64_t));
    struct cursor weights = cursor_slice(reply, cursor_uleb(reply) * sizeof(uint64_t));

    while (cursor_left(&keys)) {
        struct row_sum sum = {batch->thread_count, want_stack(old, take_key(&keys)), kind,
                              cursor_u64(&counts), cursor_u64(&weights)};

        ARRAY_PUSH(&batch->row->sums, sum);
        batch->row->sample_count += sum.count;
    }
    batch->thread_count++;
}

static struct row *take_batch(const char *guest, struct cursor *reply)
{
    struct content_key run = take_key(reply);
    struct row_origin origin = {guest, run.bytes, .host_time = (int64_t)cursor_u64(reply)};

    origin.fingerprint = cursor_u64(reply);

    uint64_t digest = cursor_u64(reply);
    struct cursor description = take_bytes(reply);
    struct row *row = row_of_parts(description, take_bytes(reply), &origin);

    if (row)
        row->digest = digest;
    return row;
}

static void read_sums(struct http_client *client, struct old_stacks *old, const struct buffer *name,
                      uint32_t hour, const struct map *batches)
{
    AUTO(buffer) struct buffer pieces = {0};

    MAP_EACH (entry, batches)
        put_u64(&pieces, entry->key);
    if (!pieces.size)
        return;

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES(GUESTS_TABLE(name), {"pieces", "piece UInt64", &pieces}),
        "SELECT piece, kind, process_name, thread_name, pid, tid, process_start, stacks, counts, "
        "weights"
        " FROM sums PREWHERE day = %" PRIu32 " AND slot BETWEEN %" PRIu32 " AND %" PRIu32
        " AND guest IN guests AND piece IN pieces ORDER BY piece, pid, tid",
        old->day, hour * SLOTS_AN_HOUR, (hour + 1) * SLOTS_AN_HOUR - 1);

    while (client_next(client, &reply)) {
        struct old_batch *batch = map_get(batches, cursor_u64(&reply.rows));

        if (batch)
            take_series(old, batch, &reply.rows);
        else
            client_damaged(client);
    }
    while (old->stacks_asked < old->stack_keys.count)
        fetch_stacks(old, client);
    fetch_symbols(old, client);
}

static void finish_batch(const struct old_stacks *old, struct old_batch *batch)
{
    for (uint32_t root = 0; root < STACK_FIRST; root++)
        pair_table_add(&batch->stacks, root, 0, root + 1);
    ARRAY_EACH (sum, &batch->row->sums)
        sum->stack = add_stack(old, batch, sum->stack);
    pair_table_release(&batch->symbols);
    pair_table_release(&batch->stacks);
}

void version_1_read_hour(struct http_client *client, struct old_stacks *stacks, const char *guest,
                         uint32_t hour, row_list *rows)
{
    AUTO(buffer) struct buffer name = {0};
    AUTO(map) struct map batches = {0}; /* by piece */
    uint64_t lost = 0;

    if (stacks->stacks.count > STACK_LIMIT) {
        forget_stacks(stacks);
        begin_stacks(stacks, stacks->day);
    }
    put_text(&name, guest);

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES(GUESTS_TABLE(&name)),
        "SELECT piece, samples, run, start_ns, fingerprint, digest, description, header FROM "
        "batches"
        " WHERE day = %" PRIu32 " AND guest IN guests AND intDiv(start_ns + end_ns, %" PRId64
        ") = %" PRIu32
        " AND (run, number) GLOBAL NOT IN (SELECT run, number FROM batch_sums WHERE day = %" PRIu32
        " AND guest IN guests) ORDER BY start_ns, piece LIMIT 1 BY run, number",
        stacks->day, 2 * HOUR, hour, stacks->day);

    while (client_next(client, &reply)) {
        uint64_t piece = cursor_u64(&reply.rows);
        struct old_batch batch = {.sample_count = cursor_u64(&reply.rows)};

        batch.row = take_batch(guest, &reply.rows);
        if (batch.row)
            ARRAY_PUSH(rows, batch.row);
        if (!batch.row || map_get(&batches, piece))
            client_damaged(client);
        else
            map_put(&batches, piece, duplicate(&batch, sizeof(batch)));
    }
    read_sums(client, stacks, &name, hour, &batches);
    MAP_EACH (entry, &batches) {
        AUTO_FREE struct old_batch *batch = entry->value;

        finish_batch(stacks, batch);
        lost += batch->sample_count - MIN(batch->row->sample_count, batch->sample_count);
    }
    if (lost && !client->failed)
        log_warning("the store of version 1 had lost %" PRIu64 " samples of %s", lost, guest);
}
