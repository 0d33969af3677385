#include "agent/runtime/v8/heap.h"

#include "common/hash.h"

#define MAP_TYPE 12
#define FUNCTION_SUBTYPES 17 /* constructors of classes, arrays and so on */
#define ARRAY_LENGTH 8
#define FIRST_NONSTRING 128
#define STRING_LENGTH 12
#define STRING_FIRST 16 /* its characters, or the string that it is made from */
#define STRING_SECOND 24
#define STRING_IS_NARROW 8
#define STRING_IS_UNCACHED 16
#define PIECE_LIMIT 32

enum string_form {
    STRING_FLAT,
    STRING_JOINED,
    STRING_EXTERNAL,
    STRING_SLICE,
    STRING_THIN = 5
};

uint64_t v8_field(struct runtime_process *process, uint64_t object, uint64_t offset)
{
    return v8_is_object(object) ? runtime_word(process, object - 1 + offset) : 0;
}

/* UINT16_MAX unless it is a map: its own map must be of the type of the one that is a map of
 * itself. */
static uint16_t type_in(struct runtime_process *process, uint64_t map)
{
    uint64_t key = runtime_key(V8_MAPS, map, 0);
    const uint16_t *known = map_get(&process->cache, key);

    if (known)
        return *known;

    uint64_t meta = v8_field(process, map, 0), top = v8_field(process, meta, 0);
    uint16_t type = v8_field(process, map, MAP_TYPE);

    if (!top || top != v8_field(process, top, 0) ||
        (uint16_t)v8_field(process, meta, MAP_TYPE) != (uint16_t)v8_field(process, top, MAP_TYPE))
        return UINT16_MAX;
    /* The maps of JavaScript's objects, whose types start with that of functions, are collected. */
    if (type < v8_of(process)->types[V8_FUNCTION] / 2)
        *(uint16_t *)runtime_add_entry(process, key, sizeof(type)) = type;
    return type;
}

bool v8_map_is(struct runtime_process *process, uint64_t map, enum v8_type type)
{
    unsigned beyond = type_in(process, map) - v8_of(process)->types[type];

    return beyond < (type == V8_FUNCTION ? FUNCTION_SUBTYPES : 1);
}

bool v8_is(struct runtime_process *process, uint64_t object, enum v8_type type)
{
    return v8_is_object(object) && v8_map_is(process, v8_field(process, object, 0), type);
}

uint64_t v8_hash(struct runtime_process *process, uint64_t object, size_t size)
{
    uint8_t bytes[64];

    return runtime_read(process, object - 1, bytes, size) ? hash_bytes(bytes, size) : 0;
}

uint64_t v8_element(struct runtime_process *process, uint64_t array, uint64_t index)
{
    if (index >= (uint32_t)v8_integer(v8_field(process, array, ARRAY_LENGTH)))
        return 0;
    return v8_field(process, array, ARRAY_DATA + index * sizeof(uint64_t)) & ~UINT64_C(2);
}

struct cursor v8_keep_bytes(struct runtime_process *process, uint64_t array)
{
    AUTO(buffer) struct buffer room = {0};
    uint64_t length = v8_field(process, array, ARRAY_LENGTH);

    if (!length || (uint32_t)length)
        return (struct cursor){0};
    return runtime_keep(process,
                        runtime_load(process, array - 1 + ARRAY_DATA, length >> 32, &room));
}

static uint32_t length_of(struct runtime_process *process, uint64_t string)
{
    return v8_field(process, string, STRING_LENGTH);
}

bool v8_find_characters(struct runtime_process *process, uint64_t string,
                        struct v8_characters *found)
{
    uint32_t length = length_of(process, string);
    uint64_t skipped = 0;

    for (int hops = 0; hops < PIECE_LIMIT;
         hops++, string = v8_field(process, string, STRING_FIRST)) {
        unsigned type = type_in(process, v8_field(process, string, 0)),
                 form = type % STRING_IS_NARROW;
        uint64_t second = v8_field(process, string, STRING_SECOND);

        if (type >= FIRST_NONSTRING || (form == STRING_JOINED && length_of(process, second)) ||
            (form == STRING_EXTERNAL && type & STRING_IS_UNCACHED))
            return false;
        if (form == STRING_SLICE)
            skipped += (uint32_t)v8_integer(second);
        if (form != STRING_FLAT && form != STRING_EXTERNAL)
            continue;
        *found = (struct v8_characters){form == STRING_FLAT ? string - 1 + STRING_FIRST : second,
                                        length, type & STRING_IS_NARROW ? 1 : 2};
        found->address += skipped * found->width;
        return true;
    }
    return false;
}

bool v8_append_string(struct runtime_process *process, uint64_t string, struct buffer *text)
{
    uint64_t pending[PIECE_LIMIT] = {string};
    AUTO(buffer) struct buffer room = {0};
    struct v8_characters piece;

    for (size_t count = 1, budget = PIECE_LIMIT; count > 0 && text->size < RUNTIME_NAME_LIMIT;) {
        string = pending[--count];
        if (v8_find_characters(process, string, &piece)) {
            uint64_t size = (uint64_t)MIN(piece.length, RUNTIME_NAME_LIMIT) * piece.width;

            runtime_append_characters(text, runtime_load(process, piece.address, size, &room),
                                      piece.width);
            continue;
        }

        unsigned type = type_in(process, v8_field(process, string, 0));

        if (type >= FIRST_NONSTRING || type % STRING_IS_NARROW != STRING_JOINED || !--budget)
            return false;
        pending[count++] = v8_field(process, string, STRING_SECOND);
        pending[count++] = v8_field(process, string, STRING_FIRST);
    }
    return true;
}
