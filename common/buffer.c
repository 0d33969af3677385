#include "common/buffer.h"

#include "common/array.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

uint8_t *buffer_reserve(struct buffer *buffer, size_t extra)
{
    buffer->bytes = array_grow(buffer->bytes, &buffer->capacity, buffer->size + extra, 1);
    return buffer->bytes + buffer->size;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size)
        memcpy(buffer_reserve(buffer, size), bytes, size);
    buffer->size += size;
}

void buffer_append_uleb(struct buffer *buffer, uint64_t number)
{
    buffer_reserve(buffer, sizeof(number) * 8 / 7 + 1);
    for (; number >= 0x80; number >>= 7)
        buffer->bytes[buffer->size++] = (uint8_t)(number | 0x80);
    buffer->bytes[buffer->size++] = (uint8_t)number;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (size <= 0)
        return;

    va_start(arguments, format);
    vsnprintf((char *)buffer_reserve(buffer, size + 1UL), size + 1UL, format, arguments);
    va_end(arguments);
    buffer->size += size;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size)
        memmove(buffer->bytes, buffer->bytes + size, buffer->size);
}

char *buffer_text(struct buffer *buffer)
{
    *buffer_reserve(buffer, 1) = '\0';
    return (char *)buffer->bytes;
}

void buffer_release(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
