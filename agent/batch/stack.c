#include "agent/batch/stack.h"

#include "agent/broker/current_input.h"
#include "proto/segment.h"

#include <string.h>

struct stack_walker {
    struct module_cache *modules;
    struct unwinder *unwinder;
    struct frame frames[STACK_DEPTH_LIMIT];
    size_t kernel_count;
};

struct stack_walker *stack_walker_new(struct module_cache *modules)
{
    struct stack_walker *walker = NEW(struct stack_walker);

    walker->modules = modules;
    walker->unwinder = unwinder_new();
    return walker;
}

void stack_walker_free(struct stack_walker *walker)
{
    if (!walker)
        return;
    unwinder_free(walker->unwinder);
    free(walker);
}

struct stack stack_walk(struct stack_walker *walker, struct kernel_chain kernel,
                        struct address_space *space, const struct snapshot *user)
{
    size_t count = walker->kernel_count = MIN(kernel.length, STACK_DEPTH_LIMIT / 2);

    for (size_t i = 0; i < count; i++)
        walker->frames[i] = frame_in_kernel(walker->modules, kernel.addresses[i] - (i > 0));
    if (!user)
        return (struct stack){walker->frames, count, .is_complete = count > 0};

    struct unwound unwound =
        unwind(walker->unwinder, space, user, walker->frames + count, STACK_DEPTH_LIMIT - count);

    input_end();
    return (struct stack){walker->frames, count + unwound.count, unwound.is_complete};
}

struct stack stack_set_leaf(struct stack_walker *walker, struct stack stack,
                            struct address_space *space, uint64_t address)
{
    struct frame *frames = walker->frames;

    if (address <= INT64_MAX) {
        frames += walker->kernel_count;
        frames[0] = address_space_find(space, address);
        return (struct stack){frames, MAX(stack.count - walker->kernel_count, 1),
                              stack.is_complete};
    }
    if (!walker->kernel_count) { /* it had returned to user space by the time of the interrupt */
        stack.count = MIN(stack.count + 1, STACK_DEPTH_LIMIT);
        memmove(frames + 1, frames, (stack.count - 1) * sizeof(*frames));
    }
    frames[0] = frame_in_kernel(walker->modules, address);
    return stack;
}
