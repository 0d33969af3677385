/* The table that the Go runtime keeps of its own functions, which stripping leaves in place. */
#pragma once

#include "agent/elf/elf_file.h"

struct go_function {
    const char *name;
    int64_t frame_size;   /* how far the stack pointer has moved since entry; -1 if unknown */
    bool is_outermost;    /* it has no caller */
    bool switches_stacks; /* so `frame_size` may not lead to its caller */
};

struct gopclntab;

/* NULL unless the file was built by Go. The file must outlive it. */
struct gopclntab *gopclntab_new(struct elf_file *file);
void gopclntab_free(struct gopclntab *table);

/* `table` may be NULL. */
bool gopclntab_find(struct gopclntab *table, uint64_t address, struct go_function *function);
