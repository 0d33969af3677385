/* Where functions begin in code that has neither symbols nor unwind tables, by its instructions. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/elf/elf_file.h"

/* What has been found in one file. It starts as all zeros. */
struct function_starts {
    ARRAY(struct range) read; /* in order */
    ARRAY(uint64_t) starts;   /* in order */
};

/* `gap` holds `address`, and lies between the tables' entries. Returns `address` if none is found.
 */
uint64_t function_starts_find(struct function_starts *known, struct elf_file *file,
                              struct range gap, uint64_t address);
size_t function_starts_memory(const struct function_starts *known);
void function_starts_release(struct function_starts *known);
