/* A guest kernel's symbol table, and whether it is of the boot that is running. No I/O. */
#pragma once

#include "agent/privileged/kallsyms.h"

/* Starts with its table alone, which it borrows. */
struct guest_kernel {
    const struct kallsyms *table;
    bool is_stale;
    bool is_confirmed; /* no other boot could have given those addresses */

    uint64_t inside, outside; /* addresses that were seen, by the table's text */
    bool has_seen_start, has_seen_end, has_seen_halt, has_wrong_halt;
};

/* Takes an address at which the guest ran in its kernel, or halted. */
void guest_kernel_observe(struct guest_kernel *kernel, uint64_t address, bool is_halt);
/* Sets the verdicts, after each batch. */
void guest_kernel_judge(struct guest_kernel *kernel);
