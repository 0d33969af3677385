/* Values in ClickHouse's RowBinary format. Numbers are read with cursor_u64() and its like. */
#pragma once

#include "common/cursor.h"
#include "host/store/row.h"

static inline void put_u32(struct buffer *out, uint32_t number)
{
    buffer_append(out, &number, sizeof(number));
}

static inline void put_u64(struct buffer *out, uint64_t number)
{
    buffer_append(out, &number, sizeof(number));
}

/* A FixedString(16). */
static inline void put_key(struct buffer *out, struct content_key key)
{
    buffer_append(out, &key, sizeof(key));
}

static inline void put_bytes(struct buffer *out, const void *bytes, size_t size)
{
    buffer_append_uleb(out, size);
    buffer_append(out, bytes, size);
}

static inline void put_text(struct buffer *out, const char *text)
{
    put_bytes(out, text, strlen(text));
}

static inline struct content_key take_key(struct cursor *row)
{
    const struct content_key *key = cursor_take(row, sizeof(*key));

    return key ? *key : (struct content_key){{0}};
}

static inline struct cursor take_bytes(struct cursor *row)
{
    return cursor_slice(row, cursor_uleb(row));
}

/* The caller frees it. */
static inline char *take_text(struct cursor *row)
{
    struct cursor text = take_bytes(row);

    return duplicate(text.size ? text.bytes : (const uint8_t *)"", text.size);
}
