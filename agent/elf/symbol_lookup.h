/* From the name of a function or a variable to its address in the file. */
#pragma once

#include "agent/elf/elf_file.h"

/* These give 0 if the file does not define it. The first reads a few pages, and the second all. */
uint64_t symbol_lookup_exported(struct elf_file *file, const char *name);
uint64_t symbol_lookup_local(struct elf_file *file, const char *name);
