#include "agent/runtime/dotnet/source_name.h"

#include "common/text.h"

#define LAMBDA ".<lambda>"
#define PART_SIZE 512
#define NESTING_LIMIT 16
#define GENERIC_PARAM_LIMIT 32

#define OWNER_OF_TYPE(row) ((row) << 1)
#define OWNER_OF_METHOD(row) ((row) << 1 | 1)

/* The compiler's names are <ORIGIN>, a letter for the kind, and more. NULL for any other. */
static const char *find_kind(const char *given)
{
    int depth = 0;

    for (const char *at = given; *given == '<' && *at; at++)
        if (!(depth += (*at == '<') - (*at == '>')))
            return at + 1;
    return NULL;
}

static void append_member(struct buffer *name, const char *given, int depth)
{
    const char *kind = find_kind(given);

    if (!kind || kind == given + 2 || !*kind || !strchr("bdg$", *kind) || depth == NESTING_LIMIT) {
        buffer_printf(name, "%s", given);
        return;
    }

    AUTO_FREE char *origin = duplicate(given + 1, kind - given - 2);

    /* A type's name cannot have the dots of an explicit implementation's. */
    for (char *dash = origin; (dash = strchr(dash, '-'));)
        *dash = '.';
    append_member(name, origin, depth + 1);
    if (*kind == 'b')
        buffer_printf(name, LAMBDA);
    else if (text_starts_with(kind, "g__"))
        buffer_printf(name, ".%.*s", (int)strcspn(kind + 3, "|"), kind + 3);
}

void source_name_append_member(struct buffer *name, const char *given)
{
    append_member(name, given, 0);
}

/* The last `count` that it has: a nested type repeats those of the types around it. */
static void append_generic_params(struct metadata *metadata, uint32_t owner, uint32_t count,
                                  struct buffer *name)
{
    uint32_t last = count ? metadata_find(metadata, GENERIC_PARAM_OWNER, owner) : 0;
    char text[PART_SIZE / 8];

    if (!last || metadata_cell(metadata, GENERIC_PARAM_OWNER, last) != owner ||
        text_ends_with(buffer_text(name), LAMBDA))
        return;

    uint32_t total = metadata_cell(metadata, GENERIC_PARAM_NUMBER, last) + 1;

    count = MIN(MIN(count, total), GENERIC_PARAM_LIMIT);
    for (uint32_t i = 0; i < count; i++) {
        metadata_text(metadata, GENERIC_PARAM_NAME, last + 1 - count + i, text, sizeof(text));
        buffer_printf(name, "%c%s%s", i ? ',' : '<', text, i + 1 == count ? ">" : "");
    }
}

static uint32_t enclosing_type(struct metadata *metadata, uint32_t type)
{
    uint32_t row = metadata_find(metadata, NESTED_TYPE, type);

    return row && metadata_cell(metadata, NESTED_TYPE, row) == type
               ? metadata_cell(metadata, ENCLOSING_TYPE, row)
               : 0;
}

/* Appends it and a dot. Returns whether it is the state machine of an async method or iterator. */
static bool append_type(struct metadata *metadata, uint32_t type, struct buffer *name, int depth)
{
    uint32_t outer = depth < NESTING_LIMIT ? enclosing_type(metadata, type) : 0;
    char text[PART_SIZE];

    if (outer)
        append_type(metadata, outer, name, depth + 1);
    metadata_text(metadata, TYPE_NAMESPACE, type, text, sizeof(text));
    if (*text)
        buffer_printf(name, "%s.", text);
    metadata_text(metadata, TYPE_NAME, type, text, sizeof(text));
    if (outer && text_starts_with(text, "<>c")) /* it only holds what lambdas have captured */
        return false;

    char *arity = strrchr(text, '`');
    const char *kind = find_kind(text);

    if (arity)
        *arity++ = '\0';
    source_name_append_member(name, text);
    append_generic_params(metadata, OWNER_OF_TYPE(type), arity ? strtoul(arity, NULL, 10) : 0,
                          name);
    buffer_printf(name, ".");
    return kind && *kind == 'd';
}

bool source_name_of_method(struct metadata *metadata, uint32_t row, struct buffer *name)
{
    char text[PART_SIZE];

    metadata->has_failed = false;
    metadata_text(metadata, METHOD_NAME, row, text, sizeof(text));
    if (append_type(metadata, metadata_find(metadata, TYPE_FIRST_METHOD, row), name, 0) &&
        text_equal(text, "MoveNext")) {
        name->size--;
    } else {
        source_name_append_member(name, text);
        append_generic_params(metadata, OWNER_OF_METHOD(row), UINT32_MAX, name);
    }
    name->size = MIN(name->size, RUNTIME_NAME_LIMIT);
    return !metadata->has_failed;
}
