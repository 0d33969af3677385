/* A complete stack: the kernel's part, from its call chain, on top of the unwound user part. */
#pragma once

#include "agent/target/process_table.h"
#include "agent/unwind/unwind.h"

struct stack {
    const struct frame *frames; /* innermost first */
    size_t count;
    bool is_complete;
};

/* Return addresses in the kernel, innermost first, after the address that was interrupted. */
struct kernel_chain {
    const uint64_t *addresses;
    size_t length;
};

struct stack_walker;

struct stack_walker *stack_walker_new(struct module_cache *modules);
void stack_walker_free(struct stack_walker *walker);
void stack_walker_allow_reading_stacks(struct stack_walker *walker);

/* A thread at one moment. */
struct thread_state {
    const struct thread *thread;
    int64_t time;
    struct kernel_chain kernel;
    const struct snapshot *user; /* NULL if it has no user part */
    bool is_asleep;              /* and the caller will see to it that it has stayed so */
};

/* The frames last until the next walk. */
struct stack stack_walk(struct stack_walker *walker, struct thread_state state);
/* Puts `address` in place of the innermost frame of its side, user or kernel, of the last walk. */
struct stack stack_set_leaf(struct stack_walker *walker, struct stack stack,
                            struct address_space *space, uint64_t address);
