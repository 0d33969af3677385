#include "common/hash.h"
#include "common/log.h"
#include "host/clickhouse/query_plan.h"
#include "host/store/row_details.h"

/* 24 MiB once all are in use. A key that loses its slot is inserted again, which is harmless. */
#define KNOWN_KEY_SLOTS (1 << 20)

/* Each insert makes a part that the server must merge, so the slower they get, the rarer. */
#define REST_FACTOR 10
#define SHORTEST_REST (500 * MILLISECOND)
#define LONGEST_REST (2 * SECOND) /* an agent that is ending waits no longer at first */

#define BATCH_NAME_COLUMNS "guest String, run FixedString(16), number UInt64"

/* Each day has its own stacks and symbols, so that it can be dropped whole. */
struct known_key {
    struct content_key key;
    uint32_t day;
    enum {
        KNOWN_STACK = 1,
        KNOWN_SYMBOL
    } kind;
};

/* Some rows on their way in. */
struct clickhouse_insert {
    struct clickhouse_store *store;
    struct buffer names;     /* BATCH_NAME_COLUMNS of each */
    struct intern stored;    /* the names that the store has, or is about to */
    ARRAY(uint64_t) digests; /* of those */
    struct day_range days;
    struct buffer symbols, stacks, sums, batches;
};

static void clickhouse_insert_auto(struct clickhouse_insert *appending)
{
    buffer_release(&appending->names);
    intern_release(&appending->stored);
    ARRAY_RELEASE(&appending->digests);
    buffer_release(&appending->symbols);
    buffer_release(&appending->stacks);
    buffer_release(&appending->sums);
    buffer_release(&appending->batches);
}

/* One row as a chunk. */
struct placed_row {
    const struct row *row;
    const Virtprof__RowDetails *details;
    uint64_t chunk;
    int64_t time;
    uint32_t day;
    struct content_key source, sampling;
};

static int64_t middle_of(const struct row *row)
{
    return row->start + row->duration / 2;
}

static bool is_unknown(struct clickhouse_store *store, struct known_key key)
{
    struct known_key *slot = &store->known_keys[hash_bytes(&key, sizeof(key)) % KNOWN_KEY_SLOTS];
    bool is_known = memcmp(slot, &key, sizeof(key)) == 0;

    *slot = key;
    return !is_known;
}

static void put_symbol(struct buffer *out, const struct placed_row *placed,
                       const struct row_symbol *symbol)
{
    put_u32(out, placed->day);
    put_key(out, symbol->key);
    put_u32(out, symbol->module_kind);
    put_text(out, row_text(placed->row, symbol->path));
    put_bytes(out, row_text(placed->row, symbol->build_id), symbol->build_id_size);
    put_text(out, row_text(placed->row, symbol->name));
    put_u32(out, symbol->frame_kind);
    put_text(out, row_text(placed->row, symbol->file));
}

/*
 * Besides its caller, a stack names a caller further out, at the distances of skew-binary numbers:
 * 1, 1, 3, 1, 1, 3, 7... So a reader gets all the frames in a logarithmic number of rounds.
 */
struct jump {
    uint32_t target, distance;
};

static struct jump jump_through(const struct jump *jumps, uint32_t caller)
{
    struct jump near = jumps[caller], far = jumps[near.target];

    if (near.distance && near.distance == far.distance)
        return (struct jump){far.target, 2 * far.distance + 1};
    return (struct jump){caller, 1};
}

static void put_stacks(struct clickhouse_insert *appending, const struct placed_row *placed)
{
    const struct row *row = placed->row;
    AUTO_FREE struct jump *jumps = allocate(row->stacks.count, sizeof(*jumps));
    struct buffer *out = &appending->stacks;

    for (size_t i = STACK_FIRST; i < row->stacks.count; i++) {
        const struct row_stack *stack = &row->stacks.items[i];
        const struct row_symbol *symbol = &row->symbols.items[stack->symbol];

        jumps[i] = jump_through(jumps, stack->caller);
        if (!is_unknown(appending->store, (struct known_key){stack->key, placed->day, KNOWN_STACK}))
            continue;
        if (is_unknown(appending->store,
                       (struct known_key){symbol->key, placed->day, KNOWN_SYMBOL}))
            put_symbol(&appending->symbols, placed, symbol);
        put_u32(out, placed->day);
        put_key(out, stack->key);
        put_key(out, row->stacks.items[stack->caller].key);
        put_key(out, row->stacks.items[jumps[i].target].key);
        put_key(out, symbol->key);
        put_u64(out, stack->address);
        put_u64(out, stack->depth);
        put_u32(out, stack->line);
    }
}

/* A key for `whole` and `size` more bytes. */
static struct content_key narrow(struct content_key whole, const void *bytes, size_t size)
{
    AUTO(buffer) struct buffer content = {0};

    put_key(&content, whole);
    buffer_append(&content, bytes, size);
    return content_key_of(content.bytes, content.size);
}

/*
 * A series is one source's sums of one thread and kind. A group is every series that was sampled
 * alike, except that steal time stays with its source: reports say where each guest lost it.
 */
static void put_series(struct buffer *out, const struct placed_row *placed,
                       const struct row_sum *sums, size_t count)
{
    const Virtprof__RowThread *thread = placed->details->threads[sums->thread];
    AUTO(buffer) struct buffer owner = {0}, label_sets = {0};
    struct content_key alike = sums->kind == SAMPLE_STOLEN ? placed->source : placed->sampling;
    uint64_t total_count = 0, total_weight = 0;

    put_u32(&owner, sums->kind);
    put_u32(&owner, thread->pid);
    put_u32(&owner, thread->tid);
    put_u64(&owner, thread->process_start);
    put_text(&owner, thread->process_name);
    put_text(&owner, thread->thread_name);
    put_text(&label_sets, details_label_set(placed->details, thread->labels));
    put_text(&label_sets, details_label_set(placed->details, thread->attributes));
    for (size_t i = 0; i < count; i++) {
        total_count += sums[i].count;
        total_weight += sums[i].weight;
    }

    put_u32(out, placed->day);
    put_u64(out, slot_at(LEVEL_BATCH, placed->time));
    put_text(out, placed->row->guest);
    put_u64(out, placed->time);
    put_u64(out, placed->chunk);
    put_key(out, narrow(narrow(placed->source, owner.bytes, owner.size), label_sets.bytes,
                        label_sets.size));
    put_key(out, narrow(alike, &sums->kind, sizeof(sums->kind)));
    put_key(out, placed->source);
    buffer_append(out, owner.bytes, owner.size);
    put_u64(out, total_count);
    put_u64(out, total_weight);
    buffer_append_uleb(out, count);
    for (size_t i = 0; i < count; i++)
        put_key(out, placed->row->stacks.items[sums[i].stack].key);
    buffer_append_uleb(out, count);
    for (size_t i = 0; i < count; i++)
        put_u64(out, sums[i].count);
    buffer_append_uleb(out, count);
    for (size_t i = 0; i < count; i++)
        put_u64(out, sums[i].weight);
    buffer_append(out, label_sets.bytes, label_sets.size);
}

static int compare_series(const struct row_sum *one, const struct row_sum *other)
{
    return COMPARE(one->thread, other->thread) ?: COMPARE(one->kind, other->kind);
}

/* Equal counts and weights side by side compress to almost nothing. */
static int by_series_and_count(const void *one, const void *other)
{
    const struct row_sum *a = one, *b = other;

    return compare_series(a, b) ?: COMPARE(b->count, a->count);
}

static void put_sums(struct buffer *out, const struct placed_row *placed)
{
    size_t count = placed->row->sums.count;

    if (!count)
        return;

    AUTO_FREE struct row_sum *sums = duplicate(placed->row->sums.items, count * sizeof(*sums));

    array_sort(sums, count, sizeof(*sums), by_series_and_count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_series(&sums[first], &sums[end]) == 0)
            end++;
        put_series(out, placed, sums + first, end - first);
    }
}

static void put_name(struct buffer *out, const struct row *row)
{
    put_text(out, row->guest);
    buffer_append(out, row->run_id, RUN_ID_SIZE);
    put_u64(out, row->number);
}

static void pack(struct buffer *out, const ProtobufCMessage *message)
{
    uint8_t *room = buffer_reserve(out, protobuf_c_message_get_packed_size(message) + 1);

    out->size += protobuf_c_message_pack(message, room);
}

/*
 * The details are kept as two RowDetails. The description, which seldom changes, has the host,
 * machine and sampling; with the guest, it makes a source. The header has the rest, but no threads.
 */
static void put_batch(struct buffer *out, struct placed_row *placed)
{
    const struct row *row = placed->row;
    Virtprof__Batch changing = *placed->details->batch, steady = VIRTPROF__BATCH__INIT;
    Virtprof__RowDetails described = VIRTPROF__ROW_DETAILS__INIT, rest = *placed->details;
    AUTO(buffer) struct buffer description = {0}, header = {0}, sampling = {0};

    steady.machine = TAKE(changing.machine);
    steady.sampling = TAKE(changing.sampling);
    steady.next_duration_ns = changing.next_duration_ns; /* for the list of guests */
    described.batch = &steady;
    described.host = TAKE(rest.host);
    rest.batch = &changing;
    rest.n_threads = rest.n_label_sets = 0;
    pack(&description, &described.base);
    pack(&header, &rest.base);
    pack(&sampling, &steady.sampling->base);
    placed->sampling = content_key_of(sampling.bytes, sampling.size);
    placed->source =
        narrow(content_key_of(description.bytes, description.size), row->guest, strlen(row->guest));

    put_u32(out, placed->day);
    put_name(out, row);
    put_u64(out, row->start);
    put_u64(out, row->start + row->duration);
    put_u64(out, row->clock_offset);
    put_u64(out, row->fingerprint);
    put_u64(out, row->digest);
    put_u32(out, row->is_sampled);
    put_u64(out, row->sample_count);
    put_u64(out, placed->chunk);
    put_key(out, placed->source);
    put_bytes(out, description.bytes, description.size);
    put_bytes(out, header.bytes, header.size);
}

static void put_row(struct clickhouse_insert *appending, const struct row *row, uint64_t chunk)
{
    AUTO(details)
    Virtprof__RowDetails *details =
        must_have(details_unpack(cursor_over(row->details.bytes, row->details.size), row->start));
    struct placed_row placed = {.row = row,
                                .details = details,
                                .chunk = chunk,
                                .time = middle_of(row),
                                .day = middle_of(row) / DAY};

    put_batch(&appending->batches, &placed);
    put_sums(&appending->sums, &placed);
    put_stacks(appending, &placed);
}

/* Whether the name is new. If not, `digest` becomes the one that it was first noted with. */
static bool note_stored(struct clickhouse_insert *appending, const void *name, size_t size,
                        uint64_t *digest)
{
    bool is_new;
    uint32_t number = intern_add(&appending->stored, name, size, &is_new);

    if (is_new)
        ARRAY_PUSH(&appending->digests, *digest);
    *digest = appending->digests.items[number];
    return is_new;
}

/* This only saves room, and gives the outcomes: another writer may get in after it. */
static void find_stored(struct clickhouse_insert *appending)
{
    struct http_client *client = &appending->store->client;
    AUTO(result_set)
    struct result_set reply =
        client_select(client, EXTERNAL_TABLES({"given", BATCH_NAME_COLUMNS, &appending->names}),
                      "SELECT guest, run, number, digest FROM batches"
                      " WHERE (guest, run, number) IN given ORDER BY start_ns, piece");

    while (client_next(client, &reply)) {
        size_t first = reply.rows.at;

        take_bytes(&reply.rows);
        cursor_take(&reply.rows, RUN_ID_SIZE + sizeof(uint64_t));

        size_t size = reply.rows.at - first;
        uint64_t digest = cursor_u64(&reply.rows);

        note_stored(appending, reply.rows.bytes + first, size, &digest);
    }
}

static enum row_outcome add_row(struct clickhouse_insert *appending, const struct row *row,
                                uint64_t chunk, uint32_t horizon)
{
    AUTO(buffer) struct buffer name = {0};
    uint32_t day = middle_of(row) / DAY;
    uint64_t digest = row->digest;

    if (day < horizon)
        return ROW_PRUNED;
    appending->days.first = MIN(appending->days.first, day);
    appending->days.last = MAX(appending->days.last, day);
    if (row->sample_count)
        rollup_note(appending->store, row->guest, middle_of(row));
    put_name(&name, row);
    if (!note_stored(appending, name.bytes, name.size, &digest))
        return row_has_digest(row, digest) ? ROW_REPEATED : ROW_CLASHED;
    put_row(appending, row, chunk);
    return ROW_STORED;
}

/* In this order, whatever a reader finds is whole. */
static void insert(struct clickhouse_insert *appending)
{
    struct http_client *client = &appending->store->client;

    client_insert(client, "symbols", &appending->symbols);
    client_insert(client, "stacks", &appending->stacks);
    client_insert(client, "sums", &appending->sums);
    client_insert(client, "batches", &appending->batches);
    /* Also for repeats, whose first attempt may have stopped here. Twice makes no difference. */
    client_execute(client, EXTERNAL_TABLES({"given", BATCH_NAME_COLUMNS, &appending->names}),
                   "INSERT INTO runs SELECT day, guest, run, is_sampled, minState(start_ns),"
                   " maxState(end_ns), maxState(number), argMaxState(clock_offset, number),"
                   " argMaxState(description, end_ns) FROM batches WHERE " IN_DAYS
                   " AND (guest, run, number) IN given GROUP BY day, guest, run, is_sampled",
                   DAYS(appending->days));
}

static void append_rows(struct clickhouse_store *store, struct row *const *rows, size_t count)
{
    AUTO(clickhouse_insert)
    struct clickhouse_insert appending = {.store = store, .days = {UINT32_MAX, 0}};
    AUTO_FREE uint64_t *chunks = allocate(count, sizeof(*chunks));
    uint32_t horizon = clickhouse_horizon(&store->client);

    for (size_t i = 0; i < count; i++)
        put_name(&appending.names, rows[i]);
    find_stored(&appending);
    clickhouse_draw_ids(&store->client, chunks, count);
    if (store->client.failed)
        return;
    if (!store->known_keys)
        store->known_keys = allocate(KNOWN_KEY_SLOTS, sizeof(struct known_key));
    for (size_t i = 0; i < count; i++)
        rows[i]->outcome = add_row(&appending, rows[i], chunks[i], horizon);
    insert(&appending);
}

bool clickhouse_append(struct store *base, struct row *const *rows, size_t count,
                       struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);
    int64_t began = clock_monotonic();
    struct error problem;

    if (!count)
        return true;
    append_rows(store, rows, count);

    int64_t rest = REST_FACTOR * (clock_monotonic() - began);

    base->commit_interval = MIN(MAX(rest, SHORTEST_REST), LONGEST_REST);
    if (!client_end(&store->client, error)) {
        free(TAKE(store->known_keys)); /* some did not arrive */
        return false;
    }
    rollup_make(store, false);
    if (!client_end(&store->client, &problem)) {
        error_prefix(&problem, "cannot make a rollup, so some reports will be slower");
        log_retry(&problem);
    }
    return true;
}
