/* A growing run of bytes, which starts as all zeros. A local one can be declared AUTO(buffer). */
#pragma once

#include "common/memory.h"

struct buffer {
    uint8_t *bytes;
    size_t size, capacity;
};

/* Returns room for `extra` bytes at the end. The caller adds what it fills to `size`. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
/* As cursor_uleb() reads it. */
void buffer_append_uleb(struct buffer *buffer, uint64_t number);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Removes `size` bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t size);
/* The contents as a string, valid until the next change. */
char *buffer_text(struct buffer *buffer);
/* Frees the bytes and leaves the buffer empty. */
void buffer_release(struct buffer *buffer);
#define buffer_auto buffer_release
