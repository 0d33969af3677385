/* The linker's stubs for calls to other files have no symbols; their relocations name them. */
#pragma once

#include "agent/elf/elf_file.h"

struct plt_target {
    const char *name;  /* of the function that the stub calls; may be NULL */
    uint64_t resolver; /* or else the address of the function that chooses one, or 0 */
};

struct plt_stub {
    uint64_t start;
    int32_t pushed; /* bytes that are on the stack by then, beyond what a call puts there */
};

bool plt_holds(const struct elf_file *file, uint64_t address);
/* These are false if `address` is not among the stubs. */
bool plt_find_stub(struct elf_file *file, uint64_t address, struct plt_stub *stub);
bool plt_find_target(struct elf_file *file, uint64_t address, struct plt_target *target);
