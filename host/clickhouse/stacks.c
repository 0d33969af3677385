#include "host/clickhouse/stacks.h"

#define NO_NUMBER UINT32_MAX

struct fetched_stack {
    uint32_t caller, symbol; /* places in the set */
    uint64_t address, depth;
    uint32_t line;
    bool is_fetched;
    uint32_t number; /* the profile's, or NO_NUMBER */
};

struct fetched_symbol {
    const char *name; /* NULL until it is fetched */
    const char *file;
    uint32_t module, frame_kind;
};

struct stack_set {
    struct profile *profile;
    struct intern stack_keys, symbol_keys;
    ARRAY(struct fetched_stack) stacks;
    ARRAY(struct fetched_symbol) symbols;
};

struct stack_set *stack_set_new(struct profile *profile)
{
    struct stack_set *set = NEW(struct stack_set);

    set->profile = profile;
    for (uint32_t root = 0; root < STACK_FIRST; root++) {
        stack_set_want(set, (struct content_key){{root}});
        set->stacks.items[root].number = root;
    }
    return set;
}

void stack_set_free(struct stack_set *set)
{
    if (!set)
        return;
    intern_release(&set->stack_keys);
    intern_release(&set->symbol_keys);
    ARRAY_RELEASE(&set->stacks);
    ARRAY_RELEASE(&set->symbols);
    free(set);
}

uint32_t stack_set_want(struct stack_set *set, struct content_key key)
{
    bool is_new;
    uint32_t place = intern_add(&set->stack_keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&set->stacks, (struct fetched_stack){.number = NO_NUMBER});
    return place;
}

struct content_key stack_set_key(const struct stack_set *set, uint32_t place)
{
    return *(const struct content_key *)intern_key(&set->stack_keys, place);
}

static uint32_t want_symbol(struct stack_set *set, struct content_key key)
{
    bool is_new;
    uint32_t place = intern_add(&set->symbol_keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&set->symbols, (struct fetched_symbol){0});
    return place;
}

/* Selects the key and then `columns`, for the keys from `first` on. */
static struct result_set look_up(struct http_client *client, const char *table, const char *columns,
                                 struct day_range days, const struct intern *keys, uint32_t first)
{
    AUTO_FREE char *added = clickhouse_added_columns(client, table, "");
    AUTO(buffer) struct buffer wanted = {0};

    for (uint32_t i = first; i < keys->count; i++)
        buffer_append(&wanted, intern_key(keys, i), sizeof(struct content_key));
    if (!wanted.size)
        return (struct result_set){0};
    return client_select(client, EXTERNAL_TABLES({"wanted", "key FixedString(16)", &wanted}),
                         "SELECT DISTINCT key, %s%s FROM %s PREWHERE " IN_DAYS " AND key IN wanted",
                         columns, added, table, DAYS(days));
}

/* Wants the callers that the stacks name, for the next round. */
static void fetch_round(struct stack_set *set, struct http_client *client, struct day_range days,
                        uint32_t first)
{
    AUTO(result_set)
    struct result_set reply = look_up(client, "stacks", "caller, jump, symbol, address, depth",
                                      days, &set->stack_keys, first);

    while (client_next(client, &reply)) {
        uint32_t place = stack_set_want(set, take_key(&reply.rows));
        struct fetched_stack stack = {.is_fetched = true, .number = NO_NUMBER};

        stack.caller = stack_set_want(set, take_key(&reply.rows));
        stack_set_want(set, take_key(&reply.rows));
        stack.symbol = want_symbol(set, take_key(&reply.rows));
        stack.address = cursor_u64(&reply.rows);
        stack.depth = cursor_u64(&reply.rows);
        stack.line = cursor_u32(&reply.rows);
        if (place >= STACK_FIRST)
            set->stacks.items[place] = stack;
    }
}

static void fetch_symbols(struct stack_set *set, struct http_client *client, struct day_range days)
{
    AUTO(result_set)
    struct result_set reply =
        look_up(client, "symbols", "module_kind, path, build_id, name", days, &set->symbol_keys, 0);

    while (client_next(client, &reply)) {
        uint32_t place = want_symbol(set, take_key(&reply.rows)), kind = cursor_u32(&reply.rows);
        AUTO_FREE char *path = take_text(&reply.rows);
        struct cursor build_id = take_bytes(&reply.rows);
        AUTO_FREE char *name = take_text(&reply.rows);
        uint32_t frame_kind = cursor_u32(&reply.rows);
        AUTO_FREE char *file = take_text(&reply.rows);
        struct profile_module module = {.kind = kind,
                                        .path = path,
                                        .build_id = build_id.bytes,
                                        .build_id_size = MIN(build_id.size, BUILD_ID_LIMIT)};

        set->symbols.items[place] = (struct fetched_symbol){
            profile_text(set->profile, name), profile_text(set->profile, file),
            profile_add_module(set->profile, module), frame_kind};
    }
}

void stack_set_fetch(struct stack_set *set, struct http_client *client, struct day_range days)
{
    for (uint32_t asked = STACK_FIRST, wanted; asked < set->stack_keys.count; asked = wanted) {
        wanted = set->stack_keys.count;
        fetch_round(set, client, days, asked);
    }
    fetch_symbols(set, client, days);
}

uint32_t stack_set_number(struct stack_set *set, uint32_t place)
{
    struct fetched_stack *stacks = set->stacks.items, *at = &stacks[place];
    uint32_t missing[STACK_DEPTH_LIMIT];
    size_t count = 0;

    while (at->number == NO_NUMBER) {
        if (!at->is_fetched || !set->symbols.items[at->symbol].name || count == STACK_DEPTH_LIMIT) {
            profile_add_note(set->profile, "", 0,
                             "the store has lost some frames, so their stacks are cut short");
            at->number = STACK_TRUNCATED;
        } else {
            missing[count++] = at - stacks;
            at = &stacks[at->caller];
        }
    }

    uint32_t number = at->number;

    while (count) {
        at = &stacks[missing[--count]];

        const struct fetched_symbol *symbol = &set->symbols.items[at->symbol];
        uint32_t frame = profile_add_frame(
            set->profile,
            (struct source_frame){symbol->module, at->address, at->depth, symbol->name,
                                  symbol->file, symbol->frame_kind, at->line});

        number = at->number = profile_add_stack(set->profile, frame, number);
    }
    return number;
}
