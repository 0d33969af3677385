/* Single look-ups in a table of symbols, which is not kept in memory for them. */
#pragma once

#include "agent/elf/elf_file.h"

/* These give 0 if the file does not define it. The first reads a few pages, and the second all. */
uint64_t symbol_lookup_exported(struct elf_file *file, const char *name);
uint64_t symbol_lookup_local(struct elf_file *file, const char *name);
/* Where these bytes first occur in the segments of data, for what has no symbol. */
uint64_t symbol_lookup_text(struct elf_file *file, const char *text);
/* The variable that holds `address`, in the section of this type; or NULL. */
const char *symbol_lookup_variable(struct elf_file *file, uint32_t type, uint64_t address,
                                   uint64_t *start);
