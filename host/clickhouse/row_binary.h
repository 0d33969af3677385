/* Values in ClickHouse's RowBinary format. Numbers are read with cursor_u64() and its like. */
#pragma once

#include "common/cursor.h"
#include "host/store/row.h"

static inline void put_u8(struct buffer *out, uint8_t number)
{
    buffer_append(out, &number, sizeof(number));
}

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

static inline void put_cursor(struct buffer *out, struct cursor whole)
{
    put_bytes(out, whole.bytes, whole.size);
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

static inline struct cursor cursor_over_buffer(const struct buffer *buffer)
{
    return cursor_over(buffer->bytes, buffer->size);
}

static inline bool bytes_equal(struct cursor one, struct cursor other)
{
    return one.size == other.size &&
           (!one.bytes || !other.bytes || memcmp(one.bytes, other.bytes, one.size) == 0);
}

/* A run's id is as large as a key, and is passed as one. */
static inline struct content_key run_key(const uint8_t *run_id)
{
    return take_key(&(struct cursor){.bytes = run_id, .size = RUN_ID_SIZE});
}

static inline int key_order(struct content_key one, struct content_key other)
{
    return memcmp(one.bytes, other.bytes, sizeof(one.bytes));
}

/* The caller frees it. */
static inline char *take_text(struct cursor *row)
{
    struct cursor text = take_bytes(row);

    return duplicate(text.size ? text.bytes : (const uint8_t *)"", text.size);
}
