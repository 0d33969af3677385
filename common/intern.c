#include "common/intern.h"

#include "common/hash.h"

#include <string.h>

#define LEAST_CAPACITY 16
#define KEY_ALIGNMENT 8

struct intern_slot {
    uint32_t hash;
    uint32_t occupant; /* the key's number plus one; 0 in a free slot */
};

struct intern_span {
    size_t offset, size;
};

static bool holds(const struct intern *table, uint32_t number, const void *key, size_t size)
{
    return intern_key_size(table, number) == size &&
           (!size || memcmp(intern_key(table, number), key, size) == 0);
}

/* The slot that holds `key`, or the free one where it belongs. */
static struct intern_slot *find(const struct intern *table, uint32_t hash, const void *key,
                                size_t size)
{
    size_t mask = table->capacity - 1;

    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        struct intern_slot *slot = &table->slots[at];

        if (!slot->occupant || (slot->hash == hash && holds(table, slot->occupant - 1, key, size)))
            return slot;
    }
}

static void grow(struct intern *table, size_t capacity)
{
    size_t mask = capacity - 1;
    struct intern_slot *slots = allocate(capacity, sizeof(*slots));

    for (size_t i = 0; i < table->capacity; i++) {
        size_t at = table->slots[i].hash & mask;

        if (!table->slots[i].occupant)
            continue;
        while (slots[at].occupant)
            at = (at + 1) & mask;
        slots[at] = table->slots[i];
    }
    free(table->slots);
    table->slots = slots;
    table->capacity = capacity;
}

void intern_reserve(struct intern *table, size_t count, size_t size)
{
    size_t capacity = LEAST_CAPACITY;

    while (capacity / 2 < table->count + count)
        capacity *= 2;
    if (capacity > table->capacity)
        grow(table, capacity);
    ARRAY_RESERVE(&table->spans, count);
    buffer_reserve(&table->keys, size + count * KEY_ALIGNMENT);
}

uint32_t intern_add(struct intern *table, const void *key, size_t size, bool *is_new)
{
    static const uint8_t padding[KEY_ALIGNMENT];
    uint32_t hash = (uint32_t)hash_bytes(key, size);

    if (table->count >= table->capacity / 2)
        grow(table, MAX(table->capacity * 2, (size_t)LEAST_CAPACITY));

    struct intern_slot *slot = find(table, hash, key, size);

    if (is_new)
        *is_new = !slot->occupant;
    if (!slot->occupant) {
        ARRAY_PUSH(&table->spans, (struct intern_span){table->keys.size, size});
        buffer_append(&table->keys, key, size);
        buffer_append(&table->keys, padding, sizeof(padding) - size % sizeof(padding));
        *slot = (struct intern_slot){hash, ++table->count};
    }
    return slot->occupant - 1;
}

uint32_t intern_add_text(struct intern *table, const char *text)
{
    return intern_add(table, text, strlen(text), NULL);
}

uint32_t intern_find(const struct intern *table, const void *key, size_t size)
{
    if (!table->count)
        return INTERN_NONE;
    /* A free slot's 0 wraps to INTERN_NONE. */
    return find(table, (uint32_t)hash_bytes(key, size), key, size)->occupant - 1;
}

const void *intern_key(const struct intern *table, uint32_t number)
{
    return table->keys.bytes + table->spans.items[number].offset;
}

size_t intern_key_size(const struct intern *table, uint32_t number)
{
    return table->spans.items[number].size;
}

size_t intern_memory(const struct intern *table)
{
    return table->capacity * sizeof(struct intern_slot) +
           table->spans.capacity * sizeof(struct intern_span) + table->keys.capacity;
}

void intern_release(struct intern *table)
{
    free(table->slots);
    ARRAY_RELEASE(&table->spans);
    buffer_release(&table->keys);
    *table = (struct intern){0};
}
