#include "agent/runtime/cpython/objects.h"

#include "common/text.h"

#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16
#define WRAPPED_FUNCTION 16 /* in a staticmethod, classmethod or property */
#define TYPE_NAME 24
#define TYPE_FLAGS 168
#define TYPE_MEMBERS 264
#define TYPE_IS_METACLASS (UINT64_C(1) << 31)
#define TEXT_STATE 32
#define TEXT_IS_COMPACT 0x20
#define TEXT_IS_ASCII 0x40
#define BYTES_DATA 32
#define DICT_KEYS 32
#define DICT_ENTRY_LIMIT 2048
#define DECORATOR_LIMIT 4
#define ATTRIBUTE_LIMIT 8 /* of a function */
#define SEARCH_BUDGET 64  /* objects that may wrap a method */

static const char *const type_names[PYTHON_TYPES] = {
    [TYPE_CODE] = "code",         [TYPE_STR] = "str",   [TYPE_BYTES] = "bytes",
    [TYPE_FUNCTION] = "function", [TYPE_DICT] = "dict",
};

bool python_is(struct runtime_process *process, uint64_t object, enum python_type type)
{
    uint64_t *known = &((struct cpython *)process->state)->types[type];
    struct {
        uint64_t references, type;
    } head;
    char name[16];

    /* The allocator puts a pointer, or 0, in place of the count. */
    if (!runtime_read(process, object, &head, sizeof(head)) || !head.references ||
        (uint16_t)(head.references >> 32))
        return false;
    if (*known)
        return head.type == *known;
    runtime_read_text(process, runtime_word(process, head.type + TYPE_NAME), name, sizeof(name));
    if (text_equal(name, type_names[type]))
        *known = head.type;
    return *known;
}

bool python_read_text(struct runtime_process *process, uint64_t object, struct buffer *text)
{
    const struct cpython_layout *layout = ((struct cpython *)process->state)->layout;
    uint64_t state = runtime_number(process, object + TEXT_STATE, 1), width = state >> 2 & 7;
    uint64_t length = runtime_word(process, object + OBJECT_LENGTH);
    uint64_t start =
        state & TEXT_IS_ASCII ? layout->offsets.text_characters : layout->wide_text_characters;
    AUTO(buffer) struct buffer room = {0};

    text->size = 0;
    if (!(state & TEXT_IS_COMPACT) || (width != 1 && width != 2 && width != 4))
        return false;

    struct cursor characters =
        runtime_load(process, object + start, MIN(length, RUNTIME_NAME_LIMIT) * width, &room);

    if (characters.failed || !python_is(process, object, TYPE_STR))
        return false;
    runtime_append_characters(text, characters, width);
    return true;
}

struct cursor python_read_bytes(struct runtime_process *process, uint64_t object,
                                struct buffer *room)
{
    if (!python_is(process, object, TYPE_BYTES))
        return (struct cursor){.failed = true};
    return runtime_load(process, object + BYTES_DATA, runtime_word(process, object + OBJECT_LENGTH),
                        room);
}

struct dict_entry {
    uint64_t hash, key, value;
};

/* As up to 3.10: a header, a hash table of indexes, and the entries in order. */
static struct cursor read_dict(struct runtime_process *process, uint64_t dict, size_t limit,
                               struct buffer *room)
{
    struct {
        uint64_t references, slots, lookup, usable, count;
    } head;
    uint64_t keys =
        python_is(process, dict, TYPE_DICT) ? runtime_word(process, dict + DICT_KEYS) : 0;

    runtime_read(process, keys, &head, sizeof(head));

    uint64_t index_size = head.slots <= UINT8_MAX ? 1 : head.slots <= UINT16_MAX ? 2 : 4;

    return runtime_load(process, keys + sizeof(head) + head.slots * index_size,
                        MIN(head.count, limit) * sizeof(struct dict_entry), room);
}

static bool next_entry(struct cursor *entries, struct dict_entry *entry)
{
    *entry = (struct dict_entry){.hash = cursor_u64(entries)};
    entry->key = cursor_u64(entries);
    entry->value = cursor_u64(entries);
    return !entries->failed;
}

struct method_search {
    struct runtime_process *process;
    const struct cpython_layout *layout;
    uint64_t code, name;
    size_t budget;
};

/* A decorator's function keeps the one that it wraps as an attribute. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by DECORATOR_LIMIT */
static uint64_t unwrap(struct method_search *search, uint64_t object, int depth)
{
    struct runtime_process *process = search->process;
    AUTO(buffer) struct buffer room = {0};
    struct dict_entry entry;
    uint64_t found = 0;

    if (!object || depth > DECORATOR_LIMIT || !search->budget)
        return 0;
    search->budget--;
    if (!python_is(process, object, TYPE_FUNCTION))
        return unwrap(search, runtime_word(process, object + WRAPPED_FUNCTION), depth + 1);
    if (runtime_word(process, object + search->layout->function_code) == search->code)
        return object;
    for (struct cursor attributes =
             read_dict(process, runtime_word(process, object + search->layout->function_attributes),
                       ATTRIBUTE_LIMIT, &room);
         !found && next_entry(&attributes, &entry);)
        found = unwrap(search, entry.value, depth + 1);
    return found;
}

/* Names are interned, so their addresses can be compared. */
static uint64_t find_among(struct method_search *search, struct cursor entries)
{
    for (struct dict_entry entry; next_entry(&entries, &entry);)
        if (entry.key == search->name)
            return unwrap(search, entry.value, 0);
    return 0;
}

uint64_t python_find_method(struct runtime_process *process, uint64_t globals, uint64_t code,
                            uint64_t name)
{
    struct method_search search = {process, ((struct cpython *)process->state)->layout, code, name,
                                   SEARCH_BUDGET};
    AUTO(buffer) struct buffer outer = {0};
    AUTO(buffer) struct buffer inner = {0};
    struct cursor entries = read_dict(process, globals, DICT_ENTRY_LIMIT, &outer);
    uint64_t function = find_among(&search, entries);

    for (struct dict_entry entry; !function && next_entry(&entries, &entry);) {
        uint64_t type = runtime_word(process, entry.value + OBJECT_TYPE);

        if (runtime_word(process, type + TYPE_FLAGS) & TYPE_IS_METACLASS)
            function = find_among(
                &search, read_dict(process, runtime_word(process, entry.value + TYPE_MEMBERS),
                                   DICT_ENTRY_LIMIT, &inner));
    }
    return function ? runtime_word(process, function + search.layout->function_qualified_name) : 0;
}
