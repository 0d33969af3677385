/* The kernel's functions, from the text of /proc/kallsyms. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/privileged/kernel_symbol.h"
#include "common/memory.h"

#include <stdio.h>

struct kallsyms;

/* NULL and an errno if the file cannot be read; ENODATA if it hides its addresses. */
struct kallsyms *kallsyms_new(const char *path);
/* The same, of a file that this closes. It may be NULL. */
struct kallsyms *kallsyms_read(FILE *file);
void kallsyms_free(struct kallsyms *table);
DEFINE_AUTO(kallsyms)

/* From _stext to _etext; zeros unless it has both. */
struct range kallsyms_text(const struct kallsyms *table);
bool kallsyms_find(const struct kallsyms *table, uint64_t address, struct kernel_symbol *symbol);
