/*
 * A hash table from pairs of numbers to numbers above 0, for the loops that visit every frame of a
 * batch: it is inlined, and compares no bytes. It starts as all zeros. A local one can be declared
 * AUTO(pair_table).
 */
#pragma once

#include "common/memory.h"

struct pair_slot {
    uint64_t first;
    uint32_t second, value; /* 0 in a free slot */
};

struct pair_table {
    struct pair_slot *slots;
    size_t count, capacity;
    uint64_t seeds[2]; /* so that input cannot aim at a slot */
};

/* Makes room for so many pairs in all. */
void pair_table_reserve(struct pair_table *table, size_t count);
void pair_table_release(struct pair_table *table);
#define pair_table_auto pair_table_release

static inline size_t pair_table_hash(const struct pair_table *table, uint64_t first,
                                     uint32_t second)
{
    unsigned __int128 product =
        (unsigned __int128)(first ^ table->seeds[0]) * (second ^ table->seeds[1]);

    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

static inline void pair_table_prefetch(const struct pair_table *table, uint64_t first,
                                       uint32_t second)
{
    if (table->capacity)
        __builtin_prefetch(
            &table->slots[pair_table_hash(table, first, second) & (table->capacity - 1)]);
}

/* The slot that holds the pair, or the free one where it belongs. */
static inline struct pair_slot *pair_table_slot(const struct pair_table *table, uint64_t first,
                                                uint32_t second)
{
    for (size_t at = pair_table_hash(table, first, second);; at++) {
        struct pair_slot *slot = &table->slots[at & (table->capacity - 1)];

        if (!slot->value || (slot->first == first && slot->second == second))
            return slot;
    }
}

/* The pair's value, which is `value` if it had none. */
static inline uint32_t pair_table_add(struct pair_table *table, uint64_t first, uint32_t second,
                                      uint32_t value)
{
    if (table->count >= table->capacity / 4 * 3)
        pair_table_reserve(table, table->count + 1);

    struct pair_slot *slot = pair_table_slot(table, first, second);

    if (!slot->value) {
        *slot = (struct pair_slot){first, second, value};
        table->count++;
    }
    return slot->value;
}
