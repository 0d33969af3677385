/*
 * Names for kernel addresses. The kernel itself is asked, through BPF, where that is allowed:
 * reading all of /proc/kallsyms costs as much as 30,000 samples, and megabytes to keep.
 */
#pragma once

#include "agent/privileged/kernel_symbol.h"
#include "common/memory.h"

struct kernel_symbolizer;

struct kernel_symbolizer *kernel_symbolizer_new(void);
void kernel_symbolizer_free(struct kernel_symbolizer *names);
DEFINE_AUTO(kernel_symbolizer)

bool kernel_symbolizer_find(struct kernel_symbolizer *names, uint64_t address,
                            struct kernel_symbol *symbol);
