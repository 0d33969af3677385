#include "host/sqlite/id_table.h"

struct id_table id_table_of(uint64_t count, size_t entry_size)
{
    return (struct id_table){count, entry_size, allocate(count / IDS_IN_PAGE + 1, sizeof(void *))};
}

void id_table_release(struct id_table *table)
{
    for (uint64_t id = 0; id < table->count; id += IDS_IN_PAGE)
        free(table->pages[id / IDS_IN_PAGE]);
    free(table->pages);
    *table = (struct id_table){0};
}
