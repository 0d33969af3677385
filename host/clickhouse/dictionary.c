#include "host/clickhouse/dictionary.h"

#include <inttypes.h>
#include <zstd.h>

#define PART_LIMIT (1024 * MIB)

static uint32_t take_id(struct cursor *table, size_t count)
{
    uint64_t id = cursor_uleb(table);

    if (id >= count)
        cursor_fail(table);
    return id;
}

static void read_text(struct dictionary *dictionary, struct cursor *table)
{
    struct cursor text = take_bytes(table);

    intern_add(&dictionary->texts, text.size ? text.bytes : (const uint8_t *)"", text.size, NULL);
}

static void read_symbol(struct dictionary *dictionary, struct cursor *table)
{
    struct dictionary_symbol symbol = {.key = take_key(table), .module = NOT_LOADED};

    symbol.module_kind = cursor_uleb(table);
    symbol.path = take_id(table, dictionary->texts.count);
    symbol.build_id = take_id(table, dictionary->texts.count);
    symbol.name = take_id(table, dictionary->texts.count);
    symbol.frame_kind = cursor_uleb(table);
    symbol.file = take_id(table, dictionary->texts.count);
    ARRAY_PUSH(&dictionary->symbols, symbol);
}

static void read_frame(struct dictionary *dictionary, struct cursor *table)
{
    struct dictionary_frame frame = {.symbol = take_id(table, dictionary->symbols.count)};

    frame.address = cursor_uleb(table);
    frame.depth = cursor_uleb(table);
    frame.line = cursor_uleb(table);
    ARRAY_PUSH(&dictionary->frames, frame);
    ARRAY_PUSH(&dictionary->frame_numbers, NOT_LOADED);
}

static void read_stack(struct dictionary *dictionary, struct cursor *table)
{
    uint32_t node = dictionary->nodes.count - 1 - take_id(table, dictionary->nodes.count);

    for (uint32_t left = take_id(table, STACK_DEPTH_LIMIT + 1); left && !table->failed; left--) {
        ARRAY_PUSH(&dictionary->nodes,
                   (struct dictionary_node){take_id(table, dictionary->frames.count), node});
        node = dictionary->nodes.count - 1;
    }
    ARRAY_PUSH(&dictionary->stacks, node);
}

static void read_process(struct dictionary *dictionary, struct cursor *table)
{
    struct dictionary_process process = {.pid = cursor_uleb(table)};

    process.start = cursor_uleb(table);
    process.name = take_id(table, dictionary->texts.count);
    process.labels = take_id(table, dictionary->texts.count);
    process.attributes = take_id(table, dictionary->texts.count);
    ARRAY_PUSH(&dictionary->processes, process);
}

static void read_thread(struct dictionary *dictionary, struct cursor *table)
{
    struct dictionary_thread thread = {.tid = cursor_uleb(table)};

    thread.name = take_id(table, dictionary->texts.count);
    ARRAY_PUSH(&dictionary->threads, thread);
}

static void (*const readers[DICTIONARY_TABLES])(struct dictionary *, struct cursor *) = {
    [DICTIONARY_TEXTS] = read_text,        [DICTIONARY_SYMBOLS] = read_symbol,
    [DICTIONARY_FRAMES] = read_frame,      [DICTIONARY_STACKS] = read_stack,
    [DICTIONARY_PROCESSES] = read_process, [DICTIONARY_THREADS] = read_thread,
};

bool dictionary_add_part(struct dictionary *dictionary, struct cursor part)
{
    TABLE_EACH (reader, readers) {
        struct cursor table = take_bytes(&part);

        while (cursor_left(&table))
            (*reader)(dictionary, &table);
        if (table.failed || part.failed)
            return false;
    }
    dictionary->parts++;
    return true;
}

static bool read_part(struct dictionary *dictionary, ZSTD_DCtx *context, struct cursor packed)
{
    uint64_t size = ZSTD_getFrameContentSize(packed.bytes, packed.size);

    if (size > PART_LIMIT)
        return false;

    AUTO_FREE void *bytes = allocate(size, 1);

    return ZSTD_decompressDCtx(context, bytes, size, packed.bytes, packed.size) == size &&
           dictionary_add_part(dictionary, cursor_over(bytes, size));
}

struct dictionary *dictionary_set_want(struct dictionary_set *set, struct dictionary_ref ref)
{
    struct dictionary *dictionary = map_get(&set->by_id, ref.id);

    if (!dictionary) {
        dictionary = NEW(struct dictionary);
        dictionary->cache = &set->cache;
        for (uint32_t root = 0; root < STACK_FIRST; root++) {
            ARRAY_PUSH(&dictionary->nodes, (struct dictionary_node){0});
            ARRAY_PUSH(&dictionary->node_numbers, root);
        }
        map_put(&set->by_id, ref.id, dictionary);
    }
    dictionary->wanted_parts = MAX(dictionary->wanted_parts, ref.parts);
    return dictionary;
}

/* A part may have been inserted twice. Those after one that is missing cannot be read. */
void dictionary_set_fetch(struct dictionary_set *set, struct http_client *client)
{
    AUTO(buffer) struct buffer ids = {0};
    uint32_t first = UINT32_MAX, end = 0;

    MAP_EACH (entry, &set->by_id) {
        const struct dictionary *dictionary = entry->value;

        if (dictionary->parts >= dictionary->wanted_parts)
            continue;
        put_u64(&ids, entry->key);
        first = MIN(first, dictionary->parts);
        end = MAX(end, dictionary->wanted_parts);
    }
    if (!ids.size)
        return;

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES({"wanted", "dictionary UInt64", &ids}),
        "SELECT dictionary, part, entries FROM dictionaries PREWHERE dictionary IN wanted"
        " AND part >= %" PRIu32 " AND part < %" PRIu32 " ORDER BY dictionary, part",
        first, end);
    ZSTD_DCtx *context = must_have(ZSTD_createDCtx());

    while (client_next(client, &reply)) {
        struct dictionary *dictionary = map_get(&set->by_id, cursor_u64(&reply.rows));
        uint32_t part = cursor_u32(&reply.rows);
        struct cursor packed = take_bytes(&reply.rows);

        if (!dictionary || (part == dictionary->parts && !read_part(dictionary, context, packed)))
            client_damaged(client);
    }
    ZSTD_freeDCtx(context);
}

size_t dictionary_set_memory(const struct dictionary_set *set)
{
    size_t size = 0;

    MAP_EACH (entry, &set->by_id) {
        const struct dictionary *dictionary = entry->value;

        size += intern_memory(&dictionary->texts) +
                dictionary->frames.count * sizeof(struct dictionary_frame) +
                dictionary->nodes.count * sizeof(struct dictionary_node) +
                (dictionary->node_numbers.count + dictionary->stacks.count) * sizeof(uint32_t) +
                dictionary->processes.count * sizeof(struct dictionary_process);
    }
    return size;
}

void dictionary_set_release(struct dictionary_set *set)
{
    MAP_EACH (entry, &set->by_id) {
        struct dictionary *dictionary = entry->value;

        intern_release(&dictionary->texts);
        ARRAY_RELEASE(&dictionary->symbols);
        ARRAY_RELEASE(&dictionary->frames);
        ARRAY_RELEASE(&dictionary->frame_numbers);
        ARRAY_RELEASE(&dictionary->nodes);
        ARRAY_RELEASE(&dictionary->node_numbers);
        ARRAY_RELEASE(&dictionary->stacks);
        ARRAY_RELEASE(&dictionary->processes);
        ARRAY_RELEASE(&dictionary->threads);
        free(dictionary);
    }
    map_release(&set->by_id);
    intern_release(&set->cache.symbols);
    pair_table_release(&set->cache.places);
    pair_table_release(&set->cache.frames);
    pair_table_release(&set->cache.stacks);
    TABLE_EACH (walk, set->cache.walks)
        ARRAY_RELEASE(&walk->missing);
}

struct described_thread dictionary_describe(const struct dictionary *dictionary,
                                            const struct packed_series *series)
{
    struct described_thread described = {VIRTPROF__ROW_THREAD__INIT, "", ""};

    if (series->process >= dictionary->processes.count ||
        series->thread >= dictionary->threads.count)
        return described;

    const struct dictionary_process *process = &dictionary->processes.items[series->process];
    const struct dictionary_thread *thread = &dictionary->threads.items[series->thread];

    described.thread.pid = process->pid;
    described.thread.process_start = process->start;
    described.thread.process_name = (char *)dictionary_text(dictionary, process->name);
    described.thread.tid = thread->tid;
    described.thread.thread_name = (char *)dictionary_text(dictionary, thread->name);
    described.labels = dictionary_text(dictionary, process->labels);
    described.attributes = dictionary_text(dictionary, process->attributes);
    return described;
}
