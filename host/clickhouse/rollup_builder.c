#include "host/clickhouse/rollup_builder.h"

#include "common/pair_table.h"
#include "host/clickhouse/header_sum.h"

/* Packed stacks that are to be summed, each as a string. */
struct stack_group {
    struct packed_series first;
    struct buffer stacks;
};

/* The used stacks of one dictionary and sampling. */
struct pool {
    struct buffer description; /* of any guest that has them */
    struct dictionary_ref dictionary;
    uint64_t period;
    struct buffer stacks;
};

struct rollup_builder {
    bool is_damaged;

    /* The section at hand. */
    struct buffer description, headers;
    Virtprof__RowDetails *described; /* NULL before its first batch */
    struct dictionary_ref dictionary;
    struct header_sum header;
    struct pair_table series_places, group_places; /* each plus one */
    ARRAY(struct packed_series) series_list;
    ARRAY(struct stack_group) groups; /* one for each process and kind */

    struct buffer outline, used; /* of the run at hand */

    struct intern pool_keys;
    ARRAY(struct pool) pools;

    struct stack_totals totals;
    stack_sum_list sums;
};

struct rollup_builder *rollup_builder_new(void)
{
    return NEW(struct rollup_builder);
}

/* Returns a cursor on `out`, which it fills with the sum. It releases `strings`. */
static struct cursor sum_stacks(struct rollup_builder *builder, struct buffer *strings,
                                uint64_t period, struct buffer *out)
{
    for (struct cursor all = cursor_over_buffer(strings); cursor_left(&all);) {
        builder->is_damaged |= !stack_sums_unpack(take_bytes(&all), period, &builder->sums);
        ARRAY_EACH (sum, &builder->sums)
            stack_totals_add(&builder->totals, *sum);
    }
    buffer_release(strings);
    stack_totals_drain(&builder->totals, &builder->sums);
    out->size = 0;
    stack_sums_pack(&builder->sums, period, out);
    return cursor_over_buffer(out);
}

static void finish_section(struct rollup_builder *builder)
{
    AUTO(details) Virtprof__RowDetails *described = TAKE(builder->described);
    AUTO(buffer) struct buffer outline = {0}, used = {0}, stacks = {0};

    if (!described)
        return;

    uint64_t period = described->batch->sampling->period;
    struct section section = {cursor_over_buffer(&builder->description),
                              .dictionary = builder->dictionary};

    ARRAY_EACH (series, &builder->series_list)
        series_put(&outline, series, period);
    ARRAY_EACH (group, &builder->groups) {
        group->first.stacks = sum_stacks(builder, &group->stacks, period, &stacks);
        series_put(group->first.kind == SAMPLE_USED ? &used : &outline, &group->first, period);
    }
    section.sums = cursor_over_buffer(&used);
    if (used.size)
        put_section(&builder->used, &section);
    header_sum_finish(&builder->header, &builder->headers);
    section.header = cursor_over_buffer(&builder->headers);
    section.sums = cursor_over_buffer(&outline);
    put_section(&builder->outline, &section);

    builder->description.size = builder->headers.size = 0;
    builder->series_list.count = builder->groups.count = 0;
    pair_table_release(&builder->series_places);
    pair_table_release(&builder->group_places);
}

static void add_series(struct rollup_builder *builder, const struct packed_series *series)
{
    struct packed_series empty = {series->process, series->thread, .kind = series->kind};
    uint32_t place =
        pair_table_add(&builder->series_places, (uint64_t)series->process << 32 | series->thread,
                       series->kind, builder->series_list.count + 1) -
        1;
    uint32_t group = pair_table_add(&builder->group_places, series->process, series->kind,
                                    builder->groups.count + 1) -
                     1;

    if (place == builder->series_list.count)
        ARRAY_PUSH(&builder->series_list, empty);
    if (group == builder->groups.count)
        ARRAY_PUSH(&builder->groups, (struct stack_group){.first = empty});
    builder->series_list.items[place].total.count += series->total.count;
    builder->series_list.items[place].total.weight += series->total.weight;
    put_cursor(&builder->groups.items[group].stacks, series->stacks);
}

void rollup_builder_add(struct rollup_builder *builder, int64_t start, struct section batch)
{
    if (!builder->described || builder->dictionary.id != batch.dictionary.id ||
        !bytes_equal(cursor_over_buffer(&builder->description), batch.description)) {
        finish_section(builder);
        builder->described = details_unpack(batch.description, start);
        builder->dictionary = batch.dictionary;
        builder->is_damaged |= !builder->described;
        if (!builder->described)
            return;
        buffer_append(&builder->description, batch.description.bytes, batch.description.size);
    }

    const Virtprof__Sampling *sampling = builder->described->batch->sampling;

    builder->dictionary.parts = MAX(builder->dictionary.parts, batch.dictionary.parts);
    builder->is_damaged |=
        !header_sum_add(&builder->header, sampling, start, batch.header, &builder->headers);
    for (struct packed_series series; series_next(&batch.sums, sampling->period, &series);)
        add_series(builder, &series);
    builder->is_damaged |= batch.sums.failed;
}

static void add_to_pool(struct rollup_builder *builder, struct section section)
{
    AUTO(details)
    Virtprof__RowDetails *described = must_have(details_unpack(section.description, 0));
    const Virtprof__Sampling *sampling = described->batch->sampling;
    AUTO(buffer) struct buffer key = {0};

    put_u64(&key, section.dictionary.id);
    key.size += virtprof__sampling__pack(
        sampling, buffer_reserve(&key, virtprof__sampling__get_packed_size(sampling)));

    uint32_t number = intern_add(&builder->pool_keys, key.bytes, key.size, NULL);

    if (number == builder->pools.count) {
        ARRAY_PUSH(&builder->pools,
                   (struct pool){.dictionary = section.dictionary, .period = sampling->period});
        buffer_append(&builder->pools.items[number].description, section.description.bytes,
                      section.description.size);
    }

    struct pool *pool = &builder->pools.items[number];

    pool->dictionary.parts = MAX(pool->dictionary.parts, section.dictionary.parts);
    for (struct packed_series series; series_next(&section.sums, pool->period, &series);)
        put_cursor(&pool->stacks, series.stacks);
}

bool rollup_builder_finish_run(struct rollup_builder *builder, bool is_pooled, struct buffer *out)
{
    finish_section(builder);
    for (struct cursor used = cursor_over_buffer(&builder->used); is_pooled && cursor_left(&used);)
        add_to_pool(builder, take_section(&used));
    put_bytes(out, builder->outline.bytes, builder->outline.size);
    put_bytes(out, builder->used.bytes, builder->used.size);
    builder->outline.size = builder->used.size = 0;
    return !builder->is_damaged;
}

bool rollup_builder_finish_pool(struct rollup_builder *builder, struct buffer *out)
{
    AUTO(buffer) struct buffer sections = {0}, stacks = {0};

    ARRAY_EACH (pool, &builder->pools) {
        put_section(
            &sections,
            &(struct section){cursor_over_buffer(&pool->description), pool->dictionary,
                              .sums = sum_stacks(builder, &pool->stacks, pool->period, &stacks)});
        buffer_release(&pool->description);
    }
    builder->pools.count = 0;
    intern_release(&builder->pool_keys);
    put_bytes(out, sections.bytes, sections.size);
    return !builder->is_damaged;
}

void rollup_builder_free(struct rollup_builder *builder)
{
    AUTO(buffer) struct buffer unused = {0};

    rollup_builder_finish_run(builder, false, &unused);
    rollup_builder_finish_pool(builder, &unused);
    buffer_release(&builder->description);
    buffer_release(&builder->headers);
    ARRAY_RELEASE(&builder->series_list);
    ARRAY_RELEASE(&builder->groups);
    buffer_release(&builder->outline);
    buffer_release(&builder->used);
    ARRAY_RELEASE(&builder->pools);
    stack_totals_release(&builder->totals);
    ARRAY_RELEASE(&builder->sums);
    free(builder);
}
