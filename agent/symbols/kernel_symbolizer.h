/*
 * Names for kernel addresses. The kernel itself is asked, through BPF, where that is allowed:
 * reading all of /proc/kallsyms costs as much as 30,000 samples, and megabytes to keep.
 */
#pragma once

#include "agent/symbols/kernel_symbol.h"
#include "common/memory.h"

struct kernel_names;

struct kernel_names *kernel_names_new(void);
void kernel_names_free(struct kernel_names *names);
DEFINE_AUTO(kernel_names)

bool kernel_names_find(struct kernel_names *names, uint64_t address, struct kernel_symbol *symbol);
