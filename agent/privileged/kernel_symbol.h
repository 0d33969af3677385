#pragma once

#include "common/base.h"

/* The strings last until the next search. */
struct kernel_symbol {
    const char *name;
    const char *module; /* in brackets, such as "[ext4]"; NULL for the kernel itself */
    uint64_t depth;     /* how far into the function */
};
