/*
 * Numbers distinct keys from 0, in the order they are first seen. A key is any bytes: a string,
 * an array, or a struct without padding. Values live in an array of the caller's, by that number.
 * The table starts as all zeros. A local one can be declared AUTO(intern).
 */
#pragma once

#include "common/array.h"
#include "common/buffer.h"

#define INTERN_NONE UINT32_MAX

struct intern_slot;
struct intern_span;

struct intern {
    uint32_t count;
    struct intern_slot *slots;
    size_t capacity;
    ARRAY(struct intern_span) spans;
    struct buffer keys;
};

/* Makes room for so many more keys, of `size` bytes in all. */
void intern_reserve(struct intern *table, size_t count, size_t size);
/* The key's number. `is_new`, which may be NULL, says whether this call gave it one. */
uint32_t intern_add(struct intern *table, const void *key, size_t size, bool *is_new);
uint32_t intern_add_text(struct intern *table, const char *text);
/* The key's number, or INTERN_NONE. */
uint32_t intern_find(const struct intern *table, const void *key, size_t size);

/* A key by its number: aligned to 8, followed by a NUL, and valid until the next addition. */
const void *intern_key(const struct intern *table, uint32_t number);
size_t intern_key_size(const struct intern *table, uint32_t number);

/* Bytes held, for callers that keep to a cap. */
size_t intern_memory(const struct intern *table);
/* Frees the table and leaves it empty. */
void intern_release(struct intern *table);
#define intern_auto intern_release
