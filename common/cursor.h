/*
 * The one way to read bytes from outside: ring records, ELF sections, stack copies, frames.
 *
 * A read past the end gives zero or NULL and sets `failed`, which stays set. So a parser reads a
 * whole structure and checks once. Numbers are little-endian, as both supported CPUs are.
 */
#pragma once

#include "common/base.h"

#include <string.h>

struct cursor {
    const uint8_t *bytes;
    size_t size, at;
    bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
    return (struct cursor){.bytes = bytes, .size = size};
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return cursor->size - cursor->at;
}

static inline void cursor_fail(struct cursor *cursor)
{
    cursor->at = cursor->size;
    cursor->failed = true;
}

/* Steps over `size` bytes and returns the first. */
static inline const void *cursor_take(struct cursor *cursor, uint64_t size)
{
    if (cursor->failed || !cursor->bytes || size > cursor_left(cursor)) {
        cursor_fail(cursor);
        return NULL;
    }
    cursor->at += size;
    return cursor->bytes + cursor->at - size;
}

static inline void cursor_seek(struct cursor *cursor, uint64_t offset)
{
    if (cursor->failed || offset > cursor->size)
        cursor_fail(cursor);
    else
        cursor->at = offset;
}

/* An unsigned number of 1 to 8 bytes. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t size)
{
    const void *bytes = cursor_take(cursor, size);
    uint64_t number = 0;

    if (bytes)
        memcpy(&number, bytes, MIN(size, sizeof(number)));
    return number;
}

#define cursor_u8(cursor) ((uint8_t)cursor_number(cursor, 1))
#define cursor_u16(cursor) ((uint16_t)cursor_number(cursor, 2))
#define cursor_u32(cursor) ((uint32_t)cursor_number(cursor, 4))
#define cursor_u64(cursor) cursor_number(cursor, 8)

/* Steps over `size` bytes and returns a cursor on just those. */
struct cursor cursor_slice(struct cursor *cursor, uint64_t size);
/* A string that ends in a NUL before the cursor does; "" on failure. */
const char *cursor_string(struct cursor *cursor);
/* LEB128, which in its unsigned form is also protobuf's and Go's varint. */
int64_t cursor_sleb(struct cursor *cursor);
uint64_t cursor_long_uleb(struct cursor *cursor);

/* The same as cursor_long_uleb(), without a call for the usual one or two bytes. */
static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    if (cursor_left(cursor) < 2)
        return cursor_long_uleb(cursor);

    uint64_t low = cursor->bytes[cursor->at], high = cursor->bytes[cursor->at + 1];
    uint64_t has_high = low >> 7;

    if (low & high & 0x80)
        return cursor_long_uleb(cursor);
    cursor->at += 1 + has_high;
    return (low & 0x7f) | (high << 7) * has_high;
}
