/*
 * KASLR moves the kernel by a multiple of 2 MiB at each boot. So under another boot's table, what
 * runs near one end of the text lies outside it, and a halt lies in some function that never halts.
 */
#include "agent/guest_names/guest_kernel.h"

#include <fnmatch.h>

#define SLIDE_STEP (2 * MIB)
#define REMEMBERED 300
/* On x86-64, modules and BPF programs have their own area, above the kernel's. */
#define X86_KERNEL_AREA UINT64_C(0xffffffff80000000)
#define X86_MODULE_AREA UINT64_C(0xffffffffc0000000)

static bool is_x86(const struct guest_kernel *kernel)
{
    return kallsyms_text(kernel->table).start >= X86_KERNEL_AREA;
}

static bool may_halt(const struct guest_kernel *kernel, uint64_t address)
{
    struct kernel_symbol symbol;

    return kallsyms_find(kernel->table, address, &symbol) &&
           fnmatch("*@(halt|hlt|idle|wait|dead|stop|wfi|pause|park|die|panic|shutdown|restart)*",
                   symbol.name, FNM_EXTMATCH) == 0;
}

void guest_kernel_observe(struct guest_kernel *kernel, uint64_t address, bool is_halt)
{
    struct range text = kallsyms_text(kernel->table);
    struct kernel_symbol symbol;

    if (address < text.start || address >= text.end) {
        kernel->outside += !(is_x86(kernel) && address >= X86_MODULE_AREA) &&
                           !kallsyms_find(kernel->table, address, &symbol);
        return;
    }
    kernel->inside++;
    kernel->has_seen_start |= address - text.start < SLIDE_STEP;
    kernel->has_seen_end |= text.end - address < SLIDE_STEP;
    if (is_halt)
        *(may_halt(kernel, address) ? &kernel->has_seen_halt : &kernel->has_wrong_halt) = true;
}

/* Firmware may run now and then, and elsewhere than on x86 so may modules that came later. */
void guest_kernel_judge(struct guest_kernel *kernel)
{
    kernel->is_stale |= (kernel->has_wrong_halt && !kernel->has_seen_halt) ||
                        kernel->outside > (is_x86(kernel) ? kernel->inside / 100 : kernel->inside);
    kernel->is_confirmed |=
        kernel->has_seen_halt || (kernel->has_seen_start && kernel->has_seen_end);

    /* The guest may boot again, so the past must not outweigh what comes. */
    kernel->has_seen_halt = kernel->has_wrong_halt = false;
    kernel->inside = MIN(kernel->inside, REMEMBERED);
    kernel->outside /= 2;
}
