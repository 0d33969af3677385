/*
 * An entry for each id of a stack or symbol, which starts as all zeros. Ids only grow, and those
 * that were pruned stay unused, so entries are in pages that are made on demand.
 */
#pragma once

#include "common/memory.h"

#define ID_LIMIT (UINT64_C(1) << 36)
#define IDS_IN_PAGE 4096

/* A local one can be declared AUTO(id_table). */
struct id_table {
    uint64_t count;
    size_t entry_size;
    uint8_t **pages;
};

struct id_table id_table_of(uint64_t count, size_t entry_size);
void id_table_release(struct id_table *table);
#define id_table_auto id_table_release

/* NULL if the id is not below the count. An entry never moves. */
static inline void *id_table_at(struct id_table *table, uint64_t id)
{
    if (id >= table->count)
        return NULL;

    uint8_t **page = &table->pages[id / IDS_IN_PAGE];

    if (!*page)
        *page = allocate(IDS_IN_PAGE, table->entry_size);
    return *page + id % IDS_IN_PAGE * table->entry_size;
}
