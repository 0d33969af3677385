/* The CPUID leaves that the probe judges by: this CPU's, or the `cpuid` tool's raw output. */
#pragma once

#include "common/buffer.h"

#define LEAF_HYPERVISOR 0x40000000U
/* One that poses as another puts its own name a step further. */
#define LEAF_HYPERVISOR_STEP 0x100U
#define LEAF_HYPERVISOR_END (LEAF_HYPERVISOR + 8 * LEAF_HYPERVISOR_STEP)
#define LEAF_EXTENDED 0x80000000U

struct cpuid_leaf {
    uint32_t number, eax, ebx, ecx, edx;
};

/* Subleaf 0 of each. None on arm64. */
struct cpuid_leaves {
    struct cpuid_leaf items[64];
    size_t count;
};

void cpuid_read(struct cpuid_leaves *leaves);
/* Of several CPUs, takes the first. Lines that are no leaf are passed over. */
void cpuid_parse(struct cpuid_leaves *leaves, const char *text);
void cpuid_format(const struct cpuid_leaves *leaves, struct buffer *text);

/* NULL if it was not recorded, or lies beyond the last that the CPU has. */
const struct cpuid_leaf *cpuid_find(const struct cpuid_leaves *leaves, uint32_t number);
/* The twelve characters of leaf 0, or of a hypervisor's first leaf; "" for NULL. */
void cpuid_leaf_name(const struct cpuid_leaf *leaf, char name[static 13]);

static inline bool has_bit(uint64_t value, unsigned bit)
{
    return value >> bit & 1;
}
