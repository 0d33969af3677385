#include "report/symbolize/extents.h"

#include <dwarf.h>

static int by_start(const void *one, const void *other)
{
    const struct extent *a = one, *b = other;

    return COMPARE(a->start, b->start) ?: COMPARE(a->end, b->end);
}

void extents_sort(extent_list *extents)
{
    ARRAY_SORT(extents, by_start);
}

struct extent *extents_find(const extent_list *extents, uint64_t address)
{
    size_t after = 0;

    for (size_t end = extents->count; after < end;) {
        size_t middle = after + (end - after) / 2;

        if (extents->items[middle].start <= address)
            after = middle + 1;
        else
            end = middle;
    }
    return after && address < extents->items[after - 1].end ? &extents->items[after - 1] : NULL;
}

/* It starts as all zeros. */
struct range_walk {
    ptrdiff_t at;
    Dwarf_Addr base, start, end;
};

static bool next_range(Dwarf_Die *entry, uint64_t unit_base, struct range_walk *walk)
{
    walk->at = dwarf_ranges(entry, walk->at, &walk->base, &walk->start, &walk->end);
    if (unit_base && !walk->base && dwarf_hasattr(entry, DW_AT_ranges)) {
        walk->start += unit_base;
        walk->end += unit_base;
    }
    return walk->at > 0;
}

bool entry_holds(Dwarf_Die *entry, uint64_t unit_base, uint64_t address)
{
    for (struct range_walk walk = {0}; next_range(entry, unit_base, &walk);)
        if (address >= walk.start && address < walk.end)
            return true;
    return false;
}

/* Code that the linker dropped is left at address 0, where it would cover other code. */
void extents_add(extent_list *extents, Dwarf_Die *entry, uint64_t unit_base)
{
    for (struct range_walk walk = {0}; next_range(entry, unit_base, &walk);)
        if (walk.start && walk.start < walk.end)
            ARRAY_PUSH(extents, (struct extent){walk.start, walk.end, .entry = *entry});
}
