/* The kernel's functions, from the text of /proc/kallsyms. */
#pragma once

#include "agent/privileged/kernel_symbol.h"
#include "common/memory.h"

struct kallsyms;

/* NULL if the file cannot be read, or hides its addresses. */
struct kallsyms *kallsyms_new(const char *path);
void kallsyms_free(struct kallsyms *table);
DEFINE_AUTO(kallsyms)

bool kallsyms_find(const struct kallsyms *table, uint64_t address, struct kernel_symbol *symbol);
