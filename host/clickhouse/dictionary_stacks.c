/* A dictionary's stacks into a profile. A fleet's report passes tens of millions of frames here. */
#include "host/clickhouse/dictionary.h"

/* Of the table of stacks, so that most are in the slot that was prefetched. */
#define SPARSENESS 2

static uint32_t find_cached(const struct pair_table *table, uint64_t first, uint32_t second)
{
    return table->count ? pair_table_slot(table, first, second)->value : 0;
}

static void load_symbol(struct dictionary *dictionary, struct profile *profile,
                        struct dictionary_symbol *symbol)
{
    struct profile_module module = {
        .kind = symbol->module_kind,
        .path = dictionary_text(dictionary, symbol->path),
        .build_id = intern_key(&dictionary->texts, symbol->build_id),
        .build_id_size = MIN(intern_key_size(&dictionary->texts, symbol->build_id), BUILD_ID_LIMIT),
    };

    symbol->module = profile_add_module(profile, module);
    symbol->cached =
        intern_add(&dictionary->cache->symbols, &symbol->key, sizeof(symbol->key), NULL);
}

static uint32_t add_frame(struct dictionary *dictionary, struct profile *profile,
                          const struct dictionary_frame *frame)
{
    struct dictionary_symbol *symbol = &dictionary->symbols.items[frame->symbol];
    struct code_cache *cache = dictionary->cache;

    if (symbol->module == NOT_LOADED)
        load_symbol(dictionary, profile, symbol);

    struct source_frame given = {symbol->module,
                                 frame->address,
                                 frame->depth,
                                 dictionary_text(dictionary, symbol->name),
                                 dictionary_text(dictionary, symbol->file),
                                 symbol->frame_kind,
                                 frame->line};

    if (frame->depth > UINT32_MAX)
        return profile_add_frame(profile, given);

    uint32_t place = pair_table_add(&cache->places, frame->depth << 32 | frame->line,
                                    symbol->cached, cache->places.count + 1);
    uint32_t known = find_cached(&cache->frames, frame->address, place);

    if (!known)
        known = pair_table_add(&cache->frames, frame->address, place,
                               profile_add_frame(profile, given) + 1);
    return known - 1;
}

static uint32_t load_frame(struct dictionary *dictionary, struct profile *profile, uint32_t id)
{
    uint32_t *number = &dictionary->frame_numbers.items[id];

    if (*number == NOT_LOADED)
        *number = add_frame(dictionary, profile, &dictionary->frames.items[id]);
    return *number;
}

static uint32_t add_callee(struct code_cache *cache, struct profile *profile, uint32_t frame,
                           uint32_t caller)
{
    uint32_t known = find_cached(&cache->stacks, frame, caller);

    if (!known) {
        pair_table_reserve(&cache->stacks, SPARSENESS * (cache->stacks.count + 1));
        known = pair_table_add(&cache->stacks, frame, caller,
                               profile_add_stack(profile, frame, caller) + 1);
    }
    return known - 1;
}

static uint32_t lost_stack(struct profile *profile)
{
    profile_add_note(profile, "", 0,
                     "the store has lost some frames, so their stacks are cut short");
    return STACK_TRUNCATED;
}

static void prepare_step(struct dictionary *dictionary, struct profile *profile,
                         struct stack_walk *walk)
{
    const struct code_cache *cache = dictionary->cache;
    uint32_t node = walk->missing.items[walk->missing.count - 1], caller = walk->sum->stack;

    walk->frame = load_frame(dictionary, profile, dictionary->nodes.items[node].frame);
    pair_table_prefetch(&cache->stacks, walk->frame, caller);
}

static void take_step(struct dictionary *dictionary, struct profile *profile,
                      struct stack_walk *walk)
{
    uint32_t node = walk->missing.items[--walk->missing.count];

    walk->sum->stack = dictionary->node_numbers.items[node] =
        add_callee(dictionary->cache, profile, walk->frame, walk->sum->stack);
}

/* It has no steps to take if the stack is loaded already, or lost. */
static void begin_walk(const struct dictionary *dictionary, struct profile *profile,
                       struct stack_walk *walk, struct stack_sum *sum)
{
    const uint32_t *numbers = dictionary->node_numbers.items;

    if (sum->stack >= dictionary->stacks.count) {
        sum->stack = lost_stack(profile);
        return;
    }

    uint32_t node = dictionary->stacks.items[sum->stack];

    for (; numbers[node] == NOT_LOADED; node = dictionary->nodes.items[node].caller) {
        if (walk->missing.count == STACK_DEPTH_LIMIT) {
            walk->missing.count = 0;
            sum->stack = lost_stack(profile);
            return;
        }
        ARRAY_PUSH(&walk->missing, node);
    }
    sum->stack = numbers[node];
    walk->sum = sum;
}

void dictionary_load_stacks(struct dictionary *dictionary, struct profile *profile,
                            stack_sum_list *sums)
{
    size_t begun = 0;

    while (dictionary->node_numbers.count < dictionary->nodes.count)
        ARRAY_PUSH(&dictionary->node_numbers, NOT_LOADED);
    for (bool has_more = true; has_more;) {
        has_more = false;
        TABLE_EACH (walk, dictionary->cache->walks) {
            if (walk->missing.count)
                take_step(dictionary, profile, walk);
            while (!walk->missing.count && begun < sums->count)
                begin_walk(dictionary, profile, walk, &sums->items[begun++]);
            if (walk->missing.count)
                prepare_step(dictionary, profile, walk);
            has_more |= walk->missing.count;
        }
    }
}
