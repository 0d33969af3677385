/* One statement totals each batch's series, and another reads the batches that count in part. */
#include "host/clickhouse/overlap.h"

#include "common/text.h"
#include "host/clickhouse/stacks.h"
#include "host/clickhouse/sums.h"

/* A batch that overlaps one of another run. */
struct contested {
    struct wanted_batch *batch;
    uint32_t run; /* numbered in order of time */
};

struct series_key {
    uint64_t chunk;
    struct content_key series;
};

/* One thread's samples of one kind, in one batch. */
struct batch_series {
    struct series_key key;
    uint32_t batch; /* its place among the contested */
    struct profile_sample total;
    double share;
};

struct resolution {
    struct http_client *client;
    struct day_range days;
    struct profile *profile;
    const char *guest;
    ARRAY(struct contested) contested; /* run by run */
    ARRAY(struct batch_series) series_list;
    struct intern series_keys; /* numbers those, once they are sorted */
    chunk_list partial;        /* the batches that count in part */
};

static void resolution_auto(struct resolution *resolution)
{
    ARRAY_RELEASE(&resolution->contested);
    ARRAY_RELEASE(&resolution->series_list);
    intern_release(&resolution->series_keys);
    ARRAY_RELEASE(&resolution->partial);
}

static int by_run(const void *one, const void *other)
{
    const struct contested *a = one, *b = other;

    return COMPARE(a->run, b->run) ?: COMPARE(a->batch, b->batch);
}

static int64_t end_of(const struct batch_header *header)
{
    return header->start + header->duration;
}

static void find_contested(struct resolution *resolution, wanted_batches *batches)
{
    AUTO_FREE bool *is_contested = allocate(batches->count, sizeof(bool));
    AUTO(intern) struct intern runs = {0};

    for (size_t i = 1, latest = 0; i < batches->count; i++) {
        const struct batch_header *next = &batches->items[i].header;
        const struct batch_header *open = &batches->items[latest].header;

        if (next->start < end_of(open) && memcmp(next->run_id, open->run_id, RUN_ID_SIZE) != 0)
            is_contested[i] = is_contested[latest] = true;
        if (end_of(next) > end_of(open))
            latest = i;
    }
    for (size_t i = 0; i < batches->count; i++) {
        struct wanted_batch *batch = &batches->items[i];
        uint32_t run = intern_add(&runs, batch->header.run_id, RUN_ID_SIZE, NULL);

        if (is_contested[i])
            ARRAY_PUSH(&resolution->contested, (struct contested){batch, run});
    }
    ARRAY_SORT(&resolution->contested, by_run);
}

/* Each row starts with a series_key, and then has `columns`. */
static struct result_set select_series(const struct resolution *resolution,
                                       const chunk_list *chunks, const char *columns)
{
    AUTO(chunk_plan) struct chunk_plan plan = {0};

    chunk_plan_add(&plan, resolution->guest, chunks);
    return client_select(resolution->client, EXTERNAL_TABLES(PLAN_TABLES(&plan)),
                         "SELECT piece, lane, %s FROM sums PREWHERE " IN_PLAN, columns,
                         DAYS(resolution->days));
}

static struct series_key take_series_key(struct cursor *row)
{
    uint64_t chunk = cursor_u64(row);

    return (struct series_key){chunk, take_key(row)};
}

static int by_batch(const void *one, const void *other)
{
    return COMPARE(((const struct batch_series *)one)->batch,
                   ((const struct batch_series *)other)->batch);
}

static void load_series(struct resolution *resolution)
{
    AUTO(array) chunk_list chunks = {0};
    AUTO(map) struct map by_chunk = {0};

    ARRAY_EACH (each, &resolution->contested) {
        ARRAY_PUSH(&chunks, each->batch->chunk);
        map_put(&by_chunk, each->batch->chunk.id, each);
    }

    AUTO_FREE char *owners = series_columns(resolution->client, "");
    AUTO_FREE char *columns = text_format("%s, total_count, total_weight", owners);
    AUTO(result_set) struct result_set reply = select_series(resolution, &chunks, columns);

    while (client_next(resolution->client, &reply)) {
        struct batch_series series = {.key = take_series_key(&reply.rows)};
        const struct contested *owner = map_get(&by_chunk, series.key.chunk);

        if (!owner) {
            client_damaged(resolution->client);
            break;
        }
        series.batch = owner - resolution->contested.items;
        series.total.time = owner->batch->chunk.time;
        series.total.sampling = owner->batch->header.sampling;
        take_series(resolution->profile, owner->batch->header.guest, &reply.rows, &series.total);
        series.total.count = cursor_u64(&reply.rows);
        series.total.weight = cursor_u64(&reply.rows);
        ARRAY_PUSH(&resolution->series_list, series);
    }
    ARRAY_SORT(&resolution->series_list, by_batch);
    ARRAY_EACH (series, &resolution->series_list)
        intern_add(&resolution->series_keys, &series->key, sizeof(series->key), NULL);
}

static void share_out(struct resolution *resolution)
{
    struct profile *profile = resolution->profile;
    struct batch_series *series_list = resolution->series_list.items;

    for (size_t place = 0, at = 0; place < resolution->contested.count; place++) {
        struct wanted_batch *batch = resolution->contested.items[place].batch;
        bool keeps_all = true, keeps_any = false;

        overlap_begin(profile, &batch->header);
        for (; at < resolution->series_list.count && series_list[at].batch == place; at++) {
            series_list[at].share = overlap_share(profile, &series_list[at].total);
            overlap_leave_out(profile, &series_list[at].total, series_list[at].share);
            keeps_all &= series_list[at].share == 1;
            keeps_any |= series_list[at].share > 0;
        }
        overlap_end(profile);
        if (!keeps_all)
            batch->sample_count = 0;
        if (!keeps_all && keeps_any)
            ARRAY_PUSH(&resolution->partial, batch->chunk);
    }
}

static struct cursor take_array(struct cursor *row, size_t item_size)
{
    return cursor_slice(row, cursor_uleb(row) * item_size);
}

static void load_partial_batches(struct resolution *resolution)
{
    struct profile *profile = resolution->profile;
    struct stack_set *stacks = stack_set_new(profile);
    AUTO(array) ARRAY(struct profile_sample) sums = {0}; /* with places in `stacks` */
    AUTO(result_set)
    struct result_set reply =
        select_series(resolution, &resolution->partial, "stacks, counts, weights");

    while (client_next(resolution->client, &reply)) {
        struct series_key key = take_series_key(&reply.rows);
        struct cursor keys = take_array(&reply.rows, sizeof(struct content_key));
        struct cursor counts = take_array(&reply.rows, sizeof(uint64_t));
        struct cursor weights = take_array(&reply.rows, sizeof(uint64_t));
        uint32_t number = intern_find(&resolution->series_keys, &key, sizeof(key));
        double carry = 0;

        if (number == INTERN_NONE) {
            client_damaged(resolution->client);
            break;
        }
        while (cursor_left(&keys) && !keys.failed) {
            const struct batch_series *series = &resolution->series_list.items[number];
            struct profile_sample sum = series->total;
            struct content_key stack = take_key(&keys);

            sum.count = cursor_u64(&counts);
            sum.weight = cursor_u64(&weights);
            if (!overlap_cut(profile, &sum, series->share, &carry))
                continue;
            sum.stack = stack_set_want(stacks, stack);
            ARRAY_PUSH(&sums, sum);
        }
    }
    stack_set_fetch(stacks, resolution->client, resolution->days);
    ARRAY_EACH (sum, &sums) {
        sum->stack = stack_set_number(stacks, sum->stack);
        profile_add_sample(profile, *sum);
    }
    stack_set_free(stacks);
}

void clickhouse_load_overlaps(struct http_client *client, struct day_range days,
                              struct profile *profile, wanted_batches *batches)
{
    AUTO(resolution)
    struct resolution resolution = {.client = client, .days = days, .profile = profile};

    find_contested(&resolution, batches);
    if (!resolution.contested.count)
        return;
    resolution.guest = profile->guests.items[batches->items->header.guest].name;
    load_series(&resolution);
    share_out(&resolution);
    if (resolution.partial.count)
        load_partial_batches(&resolution);
}
