/* A dictionary's stacks into a profile. A fleet's report passes tens of millions of frames here. */
#include "host/clickhouse/dictionary.h"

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
    while (cache->first_callees.count <= caller)
        ARRAY_PUSH(&cache->first_callees, (struct first_callee){0});

    struct first_callee *first = &cache->first_callees.items[caller];

    if (!first->stack)
        *first = (struct first_callee){frame, profile_add_stack(profile, frame, caller) + 1};

    uint32_t known =
        first->frame == frame ? first->stack : find_cached(&cache->stacks, frame, caller);

    if (!known)
        known = pair_table_add(&cache->stacks, frame, caller,
                               profile_add_stack(profile, frame, caller) + 1);
    return known - 1;
}

static uint32_t lost_stack(struct profile *profile)
{
    profile_add_note(profile, "", 0,
                     "the store has lost some frames, so their stacks are cut short");
    return STACK_TRUNCATED;
}

static uint32_t load_node(struct dictionary *dictionary, struct profile *profile, uint32_t at)
{
    struct dictionary_node *nodes = dictionary->nodes.items;
    uint32_t missing[STACK_DEPTH_LIMIT];
    size_t count = 0;

    for (; nodes[at].number == NOT_LOADED; at = nodes[at].caller) {
        if (count == STACK_DEPTH_LIMIT)
            return lost_stack(profile);
        missing[count++] = at;
    }

    uint32_t number = nodes[at].number;

    while (count) {
        struct dictionary_node *node = &nodes[missing[--count]];

        number = node->number = add_callee(dictionary->cache, profile,
                                           load_frame(dictionary, profile, node->frame), number);
    }
    return number;
}

void dictionary_load_stacks(struct dictionary *dictionary, struct profile *profile,
                            stack_sum_list *sums)
{
    ARRAY_EACH (sum, sums) {
        if (sum->stack >= dictionary->stacks.count) {
            sum->stack = lost_stack(profile);
            continue;
        }

        struct dictionary_stack *stack = &dictionary->stacks.items[sum->stack];

        if (stack->number == NOT_LOADED)
            stack->number = load_node(dictionary, profile, stack->node);
        sum->stack = stack->number;
    }
}
