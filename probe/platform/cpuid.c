#include "probe/platform/cpuid.h"

#include <stdio.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

/* Leaf 3, the processor's serial number, is not among these. */
static const uint32_t processor_leaves[] = {
    0x0,        0x1,        0x7,        0xa,        0x1a,       0x80000000,
    0x80000001, 0x80000002, 0x80000003, 0x80000004, 0x80000022,
};

/* Of each hypervisor's block: its name, its features, and Hyper-V's privileges. */
#define BLOCK_LEAVES 4

static const struct cpuid_leaf *find(const struct cpuid_leaves *leaves, uint32_t number)
{
    for (size_t at = 0; at < leaves->count; at++) {
        if (leaves->items[at].number == number)
            return &leaves->items[at];
    }
    return NULL;
}

static bool is_hypervisor_leaf(uint32_t number)
{
    return number >= LEAF_HYPERVISOR && number < LEAF_HYPERVISOR_END;
}

/* Asked for a leaf beyond its last, an Intel CPU answers with the last one's values. */
static bool is_beyond_last(const struct cpuid_leaves *leaves, uint32_t number)
{
    const struct cpuid_leaf *first = find(leaves, number & LEAF_EXTENDED);

    return !is_hypervisor_leaf(number) && first && number != first->number && number > first->eax;
}

const struct cpuid_leaf *cpuid_find(const struct cpuid_leaves *leaves, uint32_t number)
{
    return is_beyond_last(leaves, number) ? NULL : find(leaves, number);
}

static void add(struct cpuid_leaves *leaves, struct cpuid_leaf leaf)
{
    bool is_wanted =
        is_hypervisor_leaf(leaf.number) && leaf.number % LEAF_HYPERVISOR_STEP < BLOCK_LEAVES;

    TABLE_EACH (number, processor_leaves)
        is_wanted |= *number == leaf.number;
    if (is_wanted && !find(leaves, leaf.number) && leaves->count < LENGTH(leaves->items))
        leaves->items[leaves->count++] = leaf;
}

#if defined(__x86_64__)
static struct cpuid_leaf ask(uint32_t number)
{
    struct cpuid_leaf leaf = {.number = number};

    __cpuid_count(number, 0, leaf.eax, leaf.ebx, leaf.ecx, leaf.edx);
    return leaf;
}

static bool is_printable(uint32_t characters)
{
    for (; characters; characters >>= 8) {
        if ((characters & 0xff) < ' ' || (characters & 0xff) > '~')
            return false;
    }
    return true;
}

static void read_hypervisors(struct cpuid_leaves *leaves)
{
    for (uint32_t base = LEAF_HYPERVISOR; base < LEAF_HYPERVISOR_END;
         base += LEAF_HYPERVISOR_STEP) {
        struct cpuid_leaf first = ask(base);
        uint32_t last = MAX(first.eax, base + 1); /* old KVM gives 0 */

        if (first.ebx <= 0xffffff || !is_printable(first.ebx))
            continue;
        add(leaves, first);
        for (uint32_t number = base + 1; number <= last && number < base + BLOCK_LEAVES; number++)
            add(leaves, ask(number));
    }
}

void cpuid_read(struct cpuid_leaves *leaves)
{
    TABLE_EACH (number, processor_leaves) {
        if (*number == LEAF_EXTENDED && has_bit(ask(1).ecx, 31))
            read_hypervisors(leaves);
        if (!is_beyond_last(leaves, *number))
            add(leaves, ask(*number));
    }
}
#else
void cpuid_read(UNUSED struct cpuid_leaves *leaves)
{
}
#endif

void cpuid_parse(struct cpuid_leaves *leaves, const char *text)
{
    while (*text) {
        size_t size = strcspn(text, "\r\n");
        char line[160];
        struct cpuid_leaf leaf;
        uint32_t subleaf;
        int edx_at = 0, end = 0;

        snprintf(line, sizeof(line), "%.*s", (int)MIN(size, sizeof(line) - 1), text);
        /* The last value must have all its digits, or the line may have been cut. */
        if (sscanf(line, "%x %x: %*[EeAaXx]=%x %*[EeBbXx]=%x %*[EeCcXx]=%x %*[EeDdXx]=%n%x%n",
                   &leaf.number, &subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &edx_at, &leaf.edx,
                   &end) == 6 &&
            subleaf == 0 && (text[size] || end - edx_at == 10))
            add(leaves, leaf);
        text += size + (text[size] != '\0');
    }
}

void cpuid_format(const struct cpuid_leaves *leaves, struct buffer *text)
{
    buffer_printf(text, "CPU:\n");
    for (const struct cpuid_leaf *leaf = leaves->items; leaf < leaves->items + leaves->count;
         leaf++)
        buffer_printf(text, "   0x%08x 0x00: eax=0x%08x ebx=0x%08x ecx=0x%08x edx=0x%08x\n",
                      leaf->number, leaf->eax, leaf->ebx, leaf->ecx, leaf->edx);
}

void cpuid_leaf_name(const struct cpuid_leaf *leaf, char name[static 13])
{
    memset(name, 0, 13);
    if (!leaf)
        return;

    uint32_t words[] = {leaf->ebx, leaf->number ? leaf->ecx : leaf->edx,
                        leaf->number ? leaf->edx : leaf->ecx};

    memcpy(name, words, sizeof(words));
}
