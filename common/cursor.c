#include "common/cursor.h"

struct cursor cursor_slice(struct cursor *cursor, uint64_t size)
{
    const void *bytes = cursor_take(cursor, size);

    return bytes ? cursor_over(bytes, size) : (struct cursor){.failed = true};
}

const char *cursor_string(struct cursor *cursor)
{
    const char *text = cursor_take(cursor, 0);

    return text && cursor_take(cursor, strnlen(text, cursor_left(cursor)) + 1) ? text : "";
}

/* Returns the number's bits, and in `width` how many there were. */
static uint64_t read_leb(struct cursor *cursor, unsigned *width)
{
    uint64_t number = 0;

    for (*width = 7; *width <= 70; *width += 7) {
        uint8_t byte = cursor_u8(cursor);

        number |= (uint64_t)(byte & 0x7f) << (*width - 7);
        if (!(byte & 0x80))
            return cursor->failed ? 0 : number;
    }
    cursor_fail(cursor);
    return 0;
}

uint64_t cursor_long_uleb(struct cursor *cursor)
{
    unsigned width;

    return read_leb(cursor, &width);
}

int64_t cursor_sleb(struct cursor *cursor)
{
    unsigned width;
    uint64_t number = read_leb(cursor, &width);

    if (width < 64 && number >> (width - 1))
        number |= UINT64_MAX << width;
    return (int64_t)number;
}
