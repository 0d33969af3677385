#include "common/file.h"
#include "host/clickhouse/clickhouse_store.h"
#include "host/clickhouse/dictionary_builder.h"
#include "host/clickhouse/stored_run.h"
#include "host/store/row_details.h"

#include <math.h>

/* Past either, a writer begins new dictionaries, which costs only room. */
#define DICTIONARY_MEMORY_LIMIT (128 * MIB)
#define DICTIONARY_LIMIT 64

/* Each insert makes a part that the server must merge, so the slower they get, the rarer. */
#define REST_FACTOR 10
#define SHORTEST_REST (500 * MILLISECOND)
#define LONGEST_REST (2 * SECOND) /* an agent that is ending waits no longer at first */

/* Of a batch's rows, readers take that of the lowest dictionary, and so one that is archived. */
#define UNARCHIVED_BIT (UINT64_C(1) << 63)

#define RUN_DAY_COLUMNS                                                             \
    "day UInt32, guest String, run FixedString(16), is_sampled UInt8, host String," \
    " start_ns UInt64, end_ns UInt64, number UInt64, clock_offset Int64, description String"

struct inserted_run {
    const struct row *first_row;
    struct number_range numbers;
    struct stored_run stored;
    uint64_t size; /* that counts against the quota */
};

/* Some rows on their way in. */
struct clickhouse_insert {
    struct clickhouse_store *store;
    bool replaces;
    uint32_t horizon, first_open_day;
    struct intern run_names; /* each a row of RUNS_TABLE */
    ARRAY(struct inserted_run) runs;
    struct buffer run_days, batches;
    ARRAY(const struct row *) unarchived;
};

static void clickhouse_insert_auto(struct clickhouse_insert *inserting)
{
    intern_release(&inserting->run_names);
    ARRAY_EACH (run, &inserting->runs)
        stored_run_release(&run->stored);
    ARRAY_RELEASE(&inserting->runs);
    buffer_release(&inserting->run_days);
    buffer_release(&inserting->batches);
    ARRAY_RELEASE(&inserting->unarchived);
}

static int64_t middle_of(const struct row *row)
{
    return row->start + row->duration / 2;
}

static struct partition_key partition_of(const struct clickhouse_insert *inserting,
                                         const struct row *row)
{
    uint32_t day = middle_of(row) / DAY;

    return (struct partition_key){day, row->receipts.size || day < inserting->first_open_day};
}

static bool is_of_past_day(const struct row *row)
{
    return middle_of(row) / DAY < clock_wall() / DAY;
}

static struct inserted_run *run_of(struct clickhouse_insert *inserting, const struct row *row)
{
    AUTO(buffer) struct buffer name = {0};

    put_text(&name, row->guest);
    put_key(&name, run_key(row->run_id));

    uint32_t number = intern_add(&inserting->run_names, name.bytes, name.size, NULL);

    if (number == inserting->runs.count)
        ARRAY_PUSH(&inserting->runs, (struct inserted_run){row, .numbers = {UINT64_MAX, 0}});
    return &inserting->runs.items[number];
}

/*
 * This only saves room, and gives the outcomes: another writer may get in after it. Most rows are
 * past the highest number of their run, so that `batch_sums` need not be asked.
 */
static void find_stored(struct clickhouse_insert *inserting)
{
    struct http_client *client = &inserting->store->client;
    const struct intern *names = &inserting->run_names;
    AUTO(buffer) struct buffer wanted = {0};

    for (uint32_t i = 0; i < names->count; i++)
        buffer_append(&wanted, intern_key(names, i), intern_key_size(names, i));

    AUTO(result_set)
    struct result_set reply =
        client_select(client, EXTERNAL_TABLES(RUNS_TABLE(&wanted)),
                      "SELECT guest, run, maxMerge(highest) FROM run_days"
                      " WHERE (guest, run) IN wanted_runs GROUP BY guest, run");

    while (client_next(client, &reply)) {
        size_t first = reply.rows.at;

        take_bytes(&reply.rows);

        struct content_key id = take_key(&reply.rows);
        uint32_t number = intern_find(names, reply.rows.bytes + first, reply.rows.at - first);
        uint64_t highest = cursor_u64(&reply.rows);

        if (number == INTERN_NONE) {
            client_damaged(client);
            return;
        }

        struct inserted_run *run = &inserting->runs.items[number];

        stored_run_release(&run->stored);
        run->stored = stored_run_find(client, run->first_row->guest, id, run->numbers.first,
                                      MIN(run->numbers.last, highest));
    }
}

static struct dictionary_builder *dictionary_for(struct clickhouse_store *store,
                                                 struct partition_key partition)
{
    uint64_t id = 0;

    ARRAY_EACH (builder, &store->dictionaries)
        if (dictionary_builder_is_for(*builder, partition))
            return *builder;
    if (!file_read_random(&id, sizeof(id)))
        client_fail(&store->client, "cannot be written without random numbers",
                    "allow getrandom()");
    id = partition.is_archived ? id & ~UNARCHIVED_BIT : id | UNARCHIVED_BIT;
    ARRAY_PUSH(&store->dictionaries, dictionary_builder_new(partition, id));
    return store->dictionaries.items[store->dictionaries.count - 1];
}

static void insert_dictionaries(struct clickhouse_store *store)
{
    AUTO(buffer) struct buffer parts = {0};
    size_t memory = 0;

    ARRAY_EACH (builder, &store->dictionaries)
        dictionary_builder_put_parts(*builder, &parts);
    client_insert(&store->client, "dictionaries", &parts);
    ARRAY_EACH (builder, &store->dictionaries) {
        if (!store->client.failed)
            dictionary_builder_confirm(*builder);
        memory += dictionary_builder_memory(*builder);
    }
    if (memory <= DICTIONARY_MEMORY_LIMIT && store->dictionaries.count <= DICTIONARY_LIMIT)
        return;
    while (store->dictionaries.count)
        dictionary_builder_free(store->dictionaries.items[--store->dictionaries.count]);
}

/* The most that any clock says was stolen, as a percentage of the batch's time, rounded up. */
static uint8_t steal_percent(const Virtprof__RowDetails *details)
{
    const Virtprof__Batch *batch = details->batch;
    double most = 0;

    for (size_t cpu = 0; batch->guest_clocks && cpu < batch->guest_clocks->n_steal_ns; cpu++)
        most += (double)batch->guest_clocks->steal_ns[cpu];
    most = MAX(most, (double)details->stolen_weight);
    if (batch->host_clocks)
        most =
            MAX(most, (double)MAX(batch->host_clocks->delay_ns, batch->host_clocks->throttled_ns));
    return (uint8_t)MIN(ceil(100 * most / (double)MAX(batch->duration_ns, 1)), UINT8_MAX);
}

static void put_run_day(struct buffer *out, const struct row *row,
                        const Virtprof__RowDetails *described)
{
    AUTO(buffer) struct buffer description = {0};

    details_append(&description, described);
    put_u32(out, middle_of(row) / DAY);
    put_text(out, row->guest);
    put_key(out, run_key(row->run_id));
    put_u8(out, row->is_sampled);
    put_text(out, described->host);
    put_u64(out, row->start);
    put_u64(out, row->start + row->duration);
    put_u64(out, row->number);
    put_u64(out, row->clock_offset);
    put_bytes(out, description.bytes, description.size);
}

/*
 * The details are kept as two RowDetails. The description, which seldom changes, has the host,
 * machine and sampling. The header has the rest, but no threads. Returns the size of it all.
 */
static size_t put_row(struct clickhouse_insert *inserting, const struct row *row)
{
    AUTO(details)
    Virtprof__RowDetails *details = must_have(details_of_row(row));
    Virtprof__Batch changing = *details->batch, steady = VIRTPROF__BATCH__INIT;
    Virtprof__RowDetails described = VIRTPROF__ROW_DETAILS__INIT, rest = *details;
    AUTO(buffer) struct buffer description = {0}, header = {0}, sums = {0};
    struct partition_key partition = partition_of(inserting, row);
    struct dictionary_builder *dictionary = dictionary_for(inserting->store, partition);
    size_t added = dictionary_builder_pack(dictionary, row, details, &sums);
    struct buffer *out = &inserting->batches;

    steady.machine = TAKE(changing.machine);
    steady.sampling = TAKE(changing.sampling);
    described.batch = &steady;
    described.host = TAKE(rest.host);
    rest.batch = &changing;
    rest.n_threads = rest.n_label_sets = 0;
    details_append(&description, &described);
    details_append(&header, &rest);
    steady.next_duration_ns = changing.next_duration_ns; /* for the list of guests */
    put_run_day(&inserting->run_days, row, &described);

    put_u32(out, partition.day);
    put_u8(out, partition.is_archived);
    put_text(out, row->guest);
    put_u32(out, middle_of(row) / SLOT);
    put_key(out, run_key(row->run_id));
    put_u64(out, row->number);
    put_u32(out, row_thinned_count(row));
    put_u64(out, row->start);
    put_u64(out, row->start + row->duration);
    put_u64(out, changing.start_monotonic_ns);
    put_u64(out, row->clock_offset);
    put_u64(out, row->fingerprint);
    put_u64(out, row->digest);
    put_bytes(out, row->receipts.bytes, row->receipts.size);
    put_u8(out, row->is_sampled);
    put_u8(out, row->sums.count > 0);
    put_u8(out, steal_percent(details));
    put_u32(out, description.size + header.size + sums.size);
    put_text(out, details->host);
    put_section(out, &(struct section){cursor_over_buffer(&description),
                                       dictionary_builder_ref(dictionary),
                                       cursor_over_buffer(&header), cursor_over_buffer(&sums)});
    return header.size + sums.size + added;
}

static enum row_outcome add_row(struct clickhouse_insert *inserting, const struct row *row)
{
    struct daily_quota *quota = &inserting->store->quota;
    struct inserted_run *run = run_of(inserting, row);
    enum row_outcome outcome = stored_run_judge(&run->stored, row, inserting->replaces);

    if (middle_of(row) / DAY < inserting->horizon)
        return ROW_PRUNED;
    if (outcome != ROW_STORED)
        return outcome;
    if (!daily_quota_admits(quota, row->guest))
        return ROW_PRUNED;

    size_t size = put_row(inserting, row);

    daily_quota_charge(quota, row->guest, size);
    run->size += size;
    stored_run_add(&run->stored, row);
    if (!partition_of(inserting, row).is_archived)
        ARRAY_PUSH(&inserting->unarchived, row);
    if (!row->receipts.size)
        rollup_note(inserting->store, row->guest, middle_of(row));
    return ROW_STORED;
}

/* The last insert is the commit. Those before it do no harm by themselves. */
static void commit(struct clickhouse_insert *inserting)
{
    struct http_client *client = &inserting->store->client;

    if (!inserting->batches.size)
        return;
    insert_dictionaries(inserting->store);
    client_execute(client, EXTERNAL_TABLES({"given", RUN_DAY_COLUMNS, &inserting->run_days}),
                   "INSERT INTO run_days SELECT day, guest, run, is_sampled, host,"
                   " minState(start_ns), maxState(end_ns), maxState(toUInt64(end_ns - start_ns)),"
                   " maxState(number), argMaxState(clock_offset, number),"
                   " argMaxState(description, end_ns) FROM given"
                   " GROUP BY day, guest, run, is_sampled, host");
    client_insert(client, "batch_sums", &inserting->batches);
    inserting->run_days.size = inserting->batches.size = 0;
}

/* If a commit took so long that thinning may have dropped its partition, it is made again. */
static void archive_if_overtaken(struct clickhouse_insert *inserting)
{
    bool has_past_day = false;

    ARRAY_EACH (row, &inserting->unarchived)
        has_past_day |= is_of_past_day(*row);
    if (!has_past_day)
        return;
    /* Half, since the clocks of a cluster's servers may differ. */
    inserting->first_open_day =
        clickhouse_first_open_day(&inserting->store->client, CLOSING_TIME / 2);
    ARRAY_EACH (row, &inserting->unarchived)
        if (partition_of(inserting, *row).is_archived)
            put_row(inserting, *row);
    commit(inserting);
}

static void insert(struct clickhouse_store *store, struct row *const *rows, size_t count,
                   bool replaces)
{
    struct http_client *client = &store->client;
    AUTO(clickhouse_insert)
    struct clickhouse_insert inserting = {store, replaces, .horizon = clickhouse_horizon(client)};
    bool has_past_day = false;

    for (size_t i = 0; i < count; i++) {
        struct number_range *numbers = &run_of(&inserting, rows[i])->numbers;

        numbers->first = MIN(numbers->first, row_first_number(rows[i]));
        numbers->last = MAX(numbers->last, rows[i]->number);
        has_past_day |= is_of_past_day(rows[i]);
    }
    find_stored(&inserting);
    if (has_past_day)
        inserting.first_open_day = clickhouse_first_open_day(client, 0);
    for (size_t i = 0; i < count && !client->failed; i++)
        rows[i]->outcome = add_row(&inserting, rows[i]);
    commit(&inserting);
    archive_if_overtaken(&inserting);
    if (client->failed) /* agents will send them again, perhaps for hours */
        ARRAY_EACH (run, &inserting.runs)
            daily_quota_refund(&store->quota, run->first_row->guest, run->size);
}

void clickhouse_insert(struct clickhouse_store *store, struct row *const *rows, size_t count)
{
    if (count)
        insert(store, rows, count, false);
}

bool clickhouse_append(struct store *base, struct row *const *rows, size_t count,
                       struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);
    int64_t began = clock_monotonic();

    clickhouse_insert(store, rows, count);

    int64_t rest = REST_FACTOR * (clock_monotonic() - began);

    base->commit_interval = MIN(MAX(rest, SHORTEST_REST), LONGEST_REST);
    if (!client_end(&store->client, error))
        return false;
    rollup_make_due(store);
    return true;
}

/* Readers pass over the batches that a thinned row stands for, until thin.c drops them. */
bool clickhouse_replace(struct store *base, struct row *const *rows, size_t count,
                        struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);

    if (count)
        insert(store, rows, count, true);
    for (size_t i = 0; i < count && !store->client.failed; i++)
        store->awaits_thinning &= rows[i]->outcome != ROW_STORED;
    return client_end(&store->client, error);
}
