#include "host/clickhouse/dictionary_builder.h"

#include "common/pair_table.h"
#include "host/store/row_details.h"

#include <zstd.h>

#define NO_SUM UINT32_MAX

struct dictionary_builder {
    struct partition_key partition;
    struct dictionary_ref closed;
    struct intern texts, symbols, frames, processes, threads;
    struct pair_table nodes;   /* by the first 96 bits of a stack's key */
    ARRAY(uint32_t) stack_ids; /* by node, each plus one; 0 until it has samples */
    uint32_t stack_count;

    struct buffer added[DICTIONARY_TABLES]; /* since the last part was closed */
    struct buffer unconfirmed;              /* rows */

    /* Kept only to spare allocations. */
    struct stack_totals totals;
    stack_sum_list sums;
};

struct dictionary_builder *dictionary_builder_new(struct partition_key partition, uint64_t id)
{
    struct dictionary_builder *builder = NEW(struct dictionary_builder);

    builder->partition = partition;
    builder->closed.id = id;
    pair_table_reserve(&builder->nodes, 1);
    while (builder->stack_ids.count < STACK_FIRST)
        ARRAY_PUSH(&builder->stack_ids, 0);
    return builder;
}

void dictionary_builder_free(struct dictionary_builder *builder)
{
    intern_release(&builder->texts);
    intern_release(&builder->symbols);
    intern_release(&builder->frames);
    intern_release(&builder->processes);
    intern_release(&builder->threads);
    pair_table_release(&builder->nodes);
    ARRAY_RELEASE(&builder->stack_ids);
    TABLE_EACH (table, builder->added)
        buffer_release(table);
    buffer_release(&builder->unconfirmed);
    stack_totals_release(&builder->totals);
    ARRAY_RELEASE(&builder->sums);
    free(builder);
}

bool dictionary_builder_is_for(const struct dictionary_builder *builder,
                               struct partition_key partition)
{
    return builder->partition.day == partition.day &&
           builder->partition.is_archived == partition.is_archived;
}

size_t dictionary_builder_memory(const struct dictionary_builder *builder)
{
    return intern_memory(&builder->texts) + intern_memory(&builder->symbols) +
           intern_memory(&builder->frames) + intern_memory(&builder->processes) +
           intern_memory(&builder->threads) + builder->nodes.capacity * sizeof(struct pair_slot) +
           builder->stack_ids.capacity * sizeof(uint32_t) + builder->unconfirmed.capacity +
           builder->totals.capacity * sizeof(struct profile_total);
}

static size_t added_size(const struct dictionary_builder *builder)
{
    size_t size = 0;

    TABLE_EACH (table, builder->added)
        size += table->size;
    return size;
}

static uint32_t add_bytes(struct dictionary_builder *builder, const void *bytes, size_t size)
{
    bool is_new;
    uint32_t id = intern_add(&builder->texts, bytes, size, &is_new);

    if (is_new)
        put_bytes(&builder->added[DICTIONARY_TEXTS], bytes, size);
    return id;
}

static uint32_t add_text(struct dictionary_builder *builder, const char *text)
{
    return add_bytes(builder, text, strlen(text));
}

static void put_numbers(struct buffer *out, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_append_uleb(out, numbers[i]);
}

static uint32_t add_entry(struct intern *known, struct buffer *added, const uint64_t *fields,
                          size_t count)
{
    bool is_new;
    uint32_t id = intern_add(known, fields, count * sizeof(*fields), &is_new);

    if (is_new)
        put_numbers(added, fields, count);
    return id;
}

static uint32_t add_symbol(struct dictionary_builder *builder, const struct row *row,
                           const struct row_symbol *symbol)
{
    bool is_new;
    uint32_t id = intern_add(&builder->symbols, &symbol->key, sizeof(symbol->key), &is_new);

    if (!is_new)
        return id;

    uint64_t fields[] = {symbol->module_kind,
                         add_text(builder, row_text(row, symbol->path)),
                         add_bytes(builder, row_text(row, symbol->build_id), symbol->build_id_size),
                         add_text(builder, row_text(row, symbol->name)),
                         symbol->frame_kind,
                         add_text(builder, row_text(row, symbol->file))};

    put_key(&builder->added[DICTIONARY_SYMBOLS], symbol->key);
    put_numbers(&builder->added[DICTIONARY_SYMBOLS], fields, LENGTH(fields));
    return id;
}

static uint32_t add_frame(struct dictionary_builder *builder, const struct row *row,
                          const struct row_stack *stack)
{
    uint64_t fields[] = {add_symbol(builder, row, &row->symbols.items[stack->symbol]),
                         stack->address, stack->depth, stack->line};

    return add_entry(&builder->frames, &builder->added[DICTIONARY_FRAMES], fields, LENGTH(fields));
}

static struct pair_slot pair_of(const struct row_stack *stack)
{
    struct pair_slot pair = {0};

    memcpy(&pair.first, stack->key.bytes, sizeof(pair.first));
    memcpy(&pair.second, stack->key.bytes + sizeof(pair.first), sizeof(pair.second));
    return pair;
}

/* Whether the dictionary has a node for one of the row's stacks. */
static bool find_node(const struct dictionary_builder *builder, const struct row *row,
                      uint32_t stack, uint32_t *node)
{
    struct pair_slot pair = pair_of(&row->stacks.items[stack]);

    *node = stack < STACK_FIRST ? stack
                                : pair_table_slot(&builder->nodes, pair.first, pair.second)->value;
    return *node || stack < STACK_FIRST;
}

static uint32_t add_stack(struct dictionary_builder *builder, const struct row *row, uint32_t stack)
{
    struct buffer *added = &builder->added[DICTIONARY_STACKS];
    uint32_t missing[STACK_DEPTH_LIMIT], node;
    size_t count = 0;

    for (; !find_node(builder, row, stack, &node); stack = row->stacks.items[stack].caller)
        missing[count++] = stack;
    if (!count && builder->stack_ids.items[node])
        return builder->stack_ids.items[node] - 1;
    buffer_append_uleb(added, builder->stack_ids.count - 1 - node);
    buffer_append_uleb(added, count);
    while (count) {
        const struct row_stack *callee = &row->stacks.items[missing[--count]];
        struct pair_slot pair = pair_of(callee);

        node = builder->stack_ids.count;
        buffer_append_uleb(added, add_frame(builder, row, callee));
        pair_table_add(&builder->nodes, pair.first, pair.second, node);
        ARRAY_PUSH(&builder->stack_ids, 0);
    }
    builder->stack_ids.items[node] = ++builder->stack_count;
    return builder->stack_count - 1;
}

static struct packed_series add_thread(struct dictionary_builder *builder,
                                       const Virtprof__RowDetails *details,
                                       const Virtprof__RowThread *thread)
{
    uint64_t process[] = {thread->pid, thread->process_start,
                          add_text(builder, thread->process_name),
                          add_text(builder, details_label_set(details, thread->labels)),
                          add_text(builder, details_label_set(details, thread->attributes))};
    uint64_t own[] = {thread->tid, add_text(builder, thread->thread_name)};

    return (struct packed_series){
        .process = add_entry(&builder->processes, &builder->added[DICTIONARY_PROCESSES], process,
                             LENGTH(process)),
        .thread =
            add_entry(&builder->threads, &builder->added[DICTIONARY_THREADS], own, LENGTH(own)),
    };
}

/* A row's sums of one thread and kind, as a chain through their numbers. */
struct sum_chain {
    uint32_t thread, kind, first;
};

static int by_thread_and_kind(const void *one, const void *other)
{
    const struct sum_chain *a = one, *b = other;

    return COMPARE(a->thread, b->thread) ?: COMPARE(a->kind, b->kind);
}

size_t dictionary_builder_pack(struct dictionary_builder *builder, const struct row *row,
                               const Virtprof__RowDetails *details, struct buffer *sums)
{
    AUTO(array) ARRAY(struct sum_chain) chains = {0};
    AUTO(pair_table) struct pair_table numbers = {0};
    AUTO_FREE uint32_t *next = allocate(row->sums.count, sizeof(*next));
    AUTO_FREE uint32_t *ids = allocate(row->sums.count, sizeof(*ids));
    AUTO(buffer) struct buffer stacks = {0};
    size_t size_before = added_size(builder);

    for (uint32_t i = 0; i < row->sums.count; i++) {
        const struct row_sum *sum = &row->sums.items[i];
        uint32_t chain = pair_table_add(&numbers, sum->thread, sum->kind, chains.count + 1) - 1;

        if (chain >= chains.count)
            ARRAY_PUSH(&chains, (struct sum_chain){sum->thread, sum->kind, NO_SUM});
        ids[i] = add_stack(builder, row, sum->stack);
        next[i] = chains.items[chain].first;
        chains.items[chain].first = i;
    }
    ARRAY_SORT(&chains, by_thread_and_kind);
    ARRAY_EACH (chain, &chains) {
        struct packed_series series = add_thread(builder, details, details->threads[chain->thread]);

        for (uint32_t at = chain->first; at != NO_SUM; at = next[at]) {
            struct profile_total total = {row->sums.items[at].weight, row->sums.items[at].count};

            stack_totals_add(&builder->totals, (struct stack_sum){ids[at], total});
            series.total.count += total.count;
            series.total.weight += total.weight;
        }
        stack_totals_drain(&builder->totals, &builder->sums);
        stacks.size = 0;
        stack_sums_pack(&builder->sums, row->period, &stacks);
        series.kind = chain->kind;
        series.stacks = cursor_over_buffer(&stacks);
        series_put(sums, &series, row->period);
    }
    return added_size(builder) - size_before;
}

struct dictionary_ref dictionary_builder_ref(const struct dictionary_builder *builder)
{
    return (struct dictionary_ref){builder->closed.id,
                                   builder->closed.parts + (added_size(builder) > 0)};
}

static void close_part(struct dictionary_builder *builder)
{
    AUTO(buffer) struct buffer part = {0};

    TABLE_EACH (table, builder->added) {
        put_bytes(&part, table->bytes, table->size);
        buffer_release(table);
    }

    size_t room = ZSTD_compressBound(part.size);
    AUTO_FREE void *packed = allocate(room, 1);
    size_t size = ZSTD_compress(packed, room, part.bytes, part.size, ZSTD_CLEVEL_DEFAULT);

    if (ZSTD_isError(size)) /* with that much room, only for lack of memory */
        must_have(NULL);
    put_u32(&builder->unconfirmed, builder->partition.day);
    put_u8(&builder->unconfirmed, builder->partition.is_archived);
    put_u64(&builder->unconfirmed, builder->closed.id);
    put_u32(&builder->unconfirmed, builder->closed.parts++);
    put_bytes(&builder->unconfirmed, packed, size);
}

void dictionary_builder_put_parts(struct dictionary_builder *builder, struct buffer *rows)
{
    if (added_size(builder))
        close_part(builder);
    buffer_append(rows, builder->unconfirmed.bytes, builder->unconfirmed.size);
}

void dictionary_builder_confirm(struct dictionary_builder *builder)
{
    buffer_release(&builder->unconfirmed);
}
