/* The linker's stubs for calls to other files have no symbols; their relocations name them. */
#pragma once

#include "agent/elf/elf_file.h"

struct plt_target {
    const char *name;  /* of the function that the stub calls; may be NULL */
    uint64_t resolver; /* or else the address of the function that chooses one, or 0 */
};

bool plt_holds(const struct elf_file *file, uint64_t address);
/* False if `address` is not among the stubs. */
bool plt_find_target(struct elf_file *file, uint64_t address, struct plt_target *target);
