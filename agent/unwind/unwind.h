/* From registers and a copy of the top of a stack, to frames. */
#pragma once

#include "agent/symbols/address_space.h"
#include "agent/unwind/registers.h"
#include "agent/unwind/side_stack_abi.h"

/* A thread's user state at one moment. */
struct snapshot {
    struct registers registers;
    bool is_32_bit;
    const uint8_t *stack; /* a copy, from the stack pointer up */
    size_t stack_size;
    /* The kernel's own walk of the frame pointers, from the IP outwards. May be empty. */
    const uint64_t *chain;
    size_t chain_length;
    const void *capture; /* frames that an interpreter had on its heap; see capture_abi.h */
    size_t capture_size;
    /* These may be NULL. */
    const uint8_t *red_zone; /* the RED_ZONE_SIZE bytes below the stack pointer */
    const void *side_stack;  /* a struct side_stack, as far as it is filled */
    size_t side_stack_size;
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

/* From the targets' memory, for the middle of a stack that is too deep to copy. */
void unwinder_allow_reading_stacks(struct unwinder *unwinder);

/*
 * Fills `frames`, innermost first. A caller's address lies inside its call instruction. A
 * frame_of_guess() stands before the first caller that no table vouches for.
 */
struct unwound unwind(struct unwinder *unwinder, struct address_space *space,
                      const struct snapshot *snapshot, struct frame *frames, size_t capacity);

struct walk;

struct hook_frames {
    struct frame *frames;
    size_t count, capacity; /* there is room for one at least */
};

enum hook_result {
    HOOK_PASSES,
    HOOK_STEPS, /* it has added the site's frames, and moved the walk on to the caller */
    HOOK_ENDS,  /* it has added them, and knows no caller */
};

/* How a runtime takes over, in code that it generated, or where its file has no table. */
struct unwind_hook {
    enum hook_result (*step)(void *context, struct walk *walk, struct hook_frames *out);
    void *context;
    uint64_t *stack_pointers; /* is filled, for each frame; UINT64_MAX beyond the copy */
};

struct unwound unwind_with_hook(struct unwinder *unwinder, struct address_space *space,
                                const struct snapshot *snapshot, const struct unwind_hook *hook,
                                struct frame *frames, size_t capacity);
