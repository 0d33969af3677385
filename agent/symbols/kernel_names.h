/* Names for kernel addresses, which the broker gives for many at a time. */
#pragma once

#include "common/intern.h"

/* Starts as all zeros. */
struct kernel_names {
    struct intern addresses;
    ARRAY(size_t) answer_offsets; /* for the first so many of those */
    struct buffer answers;
};

struct kernel_name {
    const char *function; /* NULL if it has none */
    const char *module;   /* in brackets, such as "[ext4]"; NULL for the kernel itself */
    uint64_t depth;       /* how far into the function */
};

void kernel_names_announce(struct kernel_names *names, uint64_t address);
/* The strings last until the next call. */
struct kernel_name kernel_names_find(struct kernel_names *names, uint64_t address);
void kernel_names_release(struct kernel_names *names);
