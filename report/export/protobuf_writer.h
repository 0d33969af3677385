/*
 * Appends the fields of a protobuf message to a buffer. An export writes each entry of its tables
 * as it is first met, and a collector that pushes has no time to build protobuf-c's structs for it.
 */
#pragma once

#include "common/buffer.h"

#include <string.h>

#define VARINT_SIZE_LIMIT 10

enum wire_type {
    WIRE_VARINT,
    WIRE_FIXED64,
    WIRE_BYTES,
};

static inline void protobuf_varint(struct buffer *out, uint64_t number)
{
    if (out->capacity - out->size < VARINT_SIZE_LIMIT)
        buffer_reserve(out, VARINT_SIZE_LIMIT);

    uint8_t *bytes = out->bytes, *at = bytes + out->size;

    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at++ = (uint8_t)number;
    out->size = at - bytes;
}

static inline void protobuf_tag(struct buffer *out, unsigned field, enum wire_type type)
{
    protobuf_varint(out, field << 3 | type);
}

/* Zero is every field's default, and is left out. */
static inline void protobuf_number(struct buffer *out, unsigned field, uint64_t number)
{
    if (!number)
        return;
    protobuf_tag(out, field, WIRE_VARINT);
    protobuf_varint(out, number);
}

static inline void protobuf_bytes(struct buffer *out, unsigned field, const void *bytes,
                                  size_t size)
{
    protobuf_tag(out, field, WIRE_BYTES);
    protobuf_varint(out, size);
    buffer_append(out, bytes, size);
}

static inline void protobuf_text(struct buffer *out, unsigned field, const char *text)
{
    protobuf_bytes(out, field, text, strlen(text));
}

/* Starts an inner message, or a packed list of varints. The result is for protobuf_end(). */
static inline size_t protobuf_begin(struct buffer *out, unsigned field)
{
    protobuf_tag(out, field, WIRE_BYTES);
    protobuf_varint(out, 0);
    return out->size;
}

/* One byte was left for the size, which is enough for most. */
static inline void protobuf_end(struct buffer *out, size_t start)
{
    size_t size = out->size - start, extra = 0;

    for (size_t rest = size >> 7; rest; rest >>= 7)
        extra++;
    if (extra) {
        buffer_reserve(out, extra + VARINT_SIZE_LIMIT);
        memmove(out->bytes + start + extra, out->bytes + start, size);
    }
    out->size = start - 1;
    protobuf_varint(out, size);
    out->size += size;
}
