#include "agent/runtime/ruby/objects.h"

#include "common/text.h"

#define ID_SCOPE_BITS 4
#define IDS_IN_A_CHUNK 512
#define VARIABLE_LIMIT 512 /* of a class */
#define TABLE_BOUNDS 32
#define DELETED_ENTRY UINT64_MAX
#define NO_SHAPE UINT32_MAX

static const struct ruby_layout *layout_of(const struct runtime_process *process)
{
    return ((const struct ruby *)process->state)->layout;
}

/* An immediate value, such as a small integer or nil, is no pointer. */
uint64_t ruby_flags(struct runtime_process *process, uint64_t object)
{
    return object % 8 ? 0 : runtime_word(process, object);
}

uint64_t ruby_array_item(struct runtime_process *process, uint64_t array, uint64_t index)
{
    uint64_t flags = ruby_flags(process, array), items = array + RUBY_ARRAY_LENGTH;

    if ((flags & RUBY_TYPE_MASK) != RUBY_TYPE_ARRAY)
        return 0;
    if (!(flags & RUBY_ARRAY_IS_EMBEDDED)) {
        if (index >= runtime_word(process, array + RUBY_ARRAY_LENGTH))
            return 0;
        items = runtime_word(process, array + RUBY_ARRAY_POINTER);
    }
    return runtime_word(process, items + index * sizeof(uint64_t));
}

bool ruby_read_string(struct runtime_process *process, uint64_t string, struct buffer *text)
{
    AUTO(buffer) struct buffer room = {0};
    __u64 words[RUBY_STRING_WORDS];

    if (string % 8 || !runtime_read(process, string, words, sizeof(words)) ||
        (words[0] & RUBY_TYPE_MASK) != RUBY_TYPE_STRING)
        return false;

    struct ruby_text found = ruby_text_of(&layout_of(process)->offsets, string, words);
    struct cursor bytes =
        runtime_load(process, found.address, MIN(found.size, RUNTIME_NAME_LIMIT), &room);

    if (!bytes.failed)
        buffer_printf(text, "%s", buffer_text(&room));
    return !bytes.failed;
}

/* The array has chunks, in which each ID has its string and then its symbol. */
const char *ruby_symbol(struct runtime_process *process, uint64_t id)
{
    const struct ruby *ruby = process->state;
    uint64_t key = runtime_key(RUBY_SYMBOLS, id, 0);
    uint64_t serial = id > ruby->layout->last_operator ? id >> ID_SCOPE_BITS : id;
    const char *known = map_get(&process->cache, key);
    AUTO(buffer) struct buffer text = {0};

    if (known)
        return known;

    uint64_t chunk =
        ruby_array_item(process, runtime_word(process, ruby->symbols), serial / IDS_IN_A_CHUNK);

    if (!ruby_read_string(process, ruby_array_item(process, chunk, serial % IDS_IN_A_CHUNK * 2),
                          &text))
        return NULL;
    return memcpy(runtime_add_entry(process, key, text.size + 1), buffer_text(&text), text.size);
}

static bool is_named(struct runtime_process *process, uint64_t id, const char *name)
{
    return text_equal(ruby_symbol(process, id) ?: "", name);
}

static uint64_t variable_in_table(struct runtime_process *process, uint64_t class, const char *name)
{
    const struct ruby_layout *layout = layout_of(process);
    uint64_t extension = runtime_word(process, class + layout->class_extension);
    AUTO(buffer) struct buffer room = {0};
    struct {
        uint64_t start, end, entries;
    } table;

    runtime_read(process,
                 runtime_word(process, extension + layout->extension_variables) + TABLE_BOUNDS,
                 &table, sizeof(table));

    struct cursor entries = runtime_load(process, table.entries + 24 * table.start,
                                         24 * MIN(table.end - table.start, VARIABLE_LIMIT), &room);

    while (cursor_left(&entries)) {
        uint64_t hash = cursor_u64(&entries), id = cursor_u64(&entries),
                 value = cursor_u64(&entries);

        if (hash != DELETED_ENTRY && is_named(process, id, name))
            return value;
    }
    return 0;
}

/* A shape is its parent with one more variable. */
static uint64_t variable_by_shape(struct runtime_process *process, uint64_t class, const char *name)
{
    const struct ruby *ruby = process->state;
    const struct ruby_layout *layout = ruby->layout;
    uint32_t number = ruby_flags(process, class) >> 32;

    for (size_t seen = 0; number && number != NO_SHAPE && seen < VARIABLE_LIMIT; seen++) {
        uint64_t shape = ruby->shapes + (uint64_t)number * layout->shape_size;

        if (is_named(process, runtime_word(process, shape + layout->shape_name), name))
            return runtime_word(
                process, runtime_word(process, class + layout->class_variables) +
                             8 * (runtime_number(process, shape + layout->shape_count, 4) - 1));
        number = runtime_number(process, shape + layout->shape_parent, sizeof(number));
    }
    return 0;
}

/* `offset` is 0 in the versions that keep it as a hidden variable. */
static uint64_t class_property(struct runtime_process *process, uint64_t class, uint16_t offset,
                               const char *variable)
{
    uint64_t type = ruby_flags(process, class) & RUBY_TYPE_MASK;

    if (type != RUBY_TYPE_CLASS && type != RUBY_TYPE_MODULE)
        return 0;
    if (offset)
        return runtime_word(process, class + offset);
    return layout_of(process)->class_extension ? variable_in_table(process, class, variable)
                                               : variable_by_shape(process, class, variable);
}

void ruby_read_owner(struct runtime_process *process, uint64_t class, struct buffer *text)
{
    const struct ruby_layout *layout = layout_of(process);
    uint64_t flags = ruby_flags(process, class);
    bool is_singleton =
        (flags & RUBY_TYPE_MASK) == RUBY_TYPE_CLASS && flags & layout->class_is_singleton;
    AUTO(buffer) struct buffer name = {0};

    if (is_singleton)
        class = class_property(process, class, layout->class_attached, "__attached__");
    /* Within a class that has no name, the name starts with that one's address. */
    if (ruby_read_string(
            process, class_property(process, class, layout->class_name, "__classpath__"), &name) &&
        *buffer_text(&name) != '#')
        buffer_printf(text, "%s%c", buffer_text(&name), is_singleton ? '.' : '#');
}
