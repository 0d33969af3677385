/* The ranges of addresses that symbols and entries of DWARF cover. */
#pragma once

#include "common/array.h"

#include <elfutils/libdw.h>

struct extent {
    uint64_t start, end;
    union {
        const char *symbol;
        Dwarf_Die entry; /* of a unit or a function */
    };
};

typedef ARRAY(struct extent) extent_list;

void extents_sort(extent_list *extents);
/* In a sorted list. NULL if none holds the address. */
struct extent *extents_find(const extent_list *extents, uint64_t address);

/* `unit_base` is the low address of a split unit's skeleton, and 0 for any other unit. */
void extents_add(extent_list *extents, Dwarf_Die *entry, uint64_t unit_base);
bool entry_holds(Dwarf_Die *entry, uint64_t unit_base, uint64_t address);
