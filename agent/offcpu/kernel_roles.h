/* What the kernel's part of a stack is doing, told from the names of its functions. */
#pragma once

#include "agent/batch/stack.h"

enum kernel_role {
    KERNEL_FUTEX = 1 << 0,
    KERNEL_FILE_LOCK = 1 << 1,
    KERNEL_TIMER = 1 << 2,
    KERNEL_INTERRUPT = 1 << 3,
};

struct kernel_roles {
    unsigned all;           /* of any frame */
    size_t interrupt_depth; /* frames up to the interrupt's entry, or 0 */
};

/* `known` is the caller's cache, by address. */
struct kernel_roles kernel_roles_of(struct map *known, struct stack stack);
