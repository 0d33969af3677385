/* The futex or the locked file that a thread waits for, from the argument of its system call. */
#pragma once

#include "agent/offcpu/task_stack.h"

/* Starts as all zeros. */
struct lock_names {
    struct map kernel_roles;
    struct map variables; /* names, by module and address */
};

void lock_names_release(struct lock_names *names);

/* Adds an attribute, if it waits for either. Returns the address of the futex, or 0. */
uint64_t lock_names_describe(struct lock_names *names, const struct thread *thread,
                             const struct waiting_stack *waiting, struct buffer *attributes);
