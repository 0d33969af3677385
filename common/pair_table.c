#include "common/pair_table.h"

#include "common/hash.h"

#define LEAST_CAPACITY 64

void pair_table_reserve(struct pair_table *table, size_t count)
{
    struct pair_table grown = {.count = table->count,
                               .capacity = MAX(table->capacity, (size_t)LEAST_CAPACITY),
                               .seeds = {hash_number(0), hash_number(1) | UINT64_C(1) << 63}};

    while (grown.capacity / 4 * 3 < count)
        grown.capacity *= 2;
    if (grown.capacity == table->capacity)
        return;
    grown.slots = allocate(grown.capacity, sizeof(*grown.slots));
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].value)
            *pair_table_slot(&grown, table->slots[i].first, table->slots[i].second) =
                table->slots[i];
    free(table->slots);
    *table = grown;
}

void pair_table_release(struct pair_table *table)
{
    free(table->slots);
    *table = (struct pair_table){0};
}
