/* The CPUID leaves that the probe judges by: this CPU's, or the `cpuid` tool's raw output. */
#pragma once

#include "common/buffer.h"

#define LEAF_HYPERVISOR 0x40000000U
/* One that poses as another puts its own name a step further. */
#define LEAF_HYPERVISOR_STEP 0x100U
#define LEAF_HYPERVISOR_END (LEAF_HYPERVISOR + 8 * LEAF_HYPERVISOR_STEP)
#define LEAF_EXTENDED 0x80000000U

struct leaf {
    uint32_t number, eax, ebx, ecx, edx;
};

/* Subleaf 0 of each. None on arm64. */
struct leaves {
    struct leaf items[64];
    size_t count;
};

void leaves_read(struct leaves *leaves);
/* Of several CPUs, takes the first. Lines that are no leaf are passed over. */
void leaves_parse(struct leaves *leaves, const char *text);
void leaves_format(const struct leaves *leaves, struct buffer *text);

/* NULL if it was not recorded, or lies beyond the last that the CPU has. */
const struct leaf *leaves_find(const struct leaves *leaves, uint32_t number);
/* The twelve characters of leaf 0, or of a hypervisor's first leaf; "" for NULL. */
void leaf_name(const struct leaf *leaf, char name[static 13]);

static inline bool has_bit(uint64_t value, unsigned bit)
{
    return value >> bit & 1;
}
