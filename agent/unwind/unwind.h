/* From registers and a copy of the top of a stack, to frames. */
#pragma once

#include "agent/symbols/address_space.h"
#include "agent/unwind/registers.h"

/* A thread's user state at one moment. */
struct snapshot {
    struct registers registers;
    bool is_32_bit;
    const uint8_t *stack; /* a copy, from the stack pointer up */
    size_t stack_size;
    /* The kernel's own walk of the frame pointers, from the IP outwards. May be empty. */
    const uint64_t *chain;
    size_t chain_length;
};

struct unwound {
    size_t count;
    bool is_complete; /* it reached the thread's first function */
};

/* Holds the cache of rules. It belongs to one thread. */
struct unwinder;

struct unwinder *unwinder_new(void);
void unwinder_free(struct unwinder *unwinder);
DEFINE_AUTO(unwinder)

/* Fills `frames`, innermost first. A caller's address lies inside its call instruction. */
struct unwound unwind(struct unwinder *unwinder, struct address_space *space,
                      const struct snapshot *snapshot, struct frame *frames, size_t capacity);
