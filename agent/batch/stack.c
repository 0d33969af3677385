#include "agent/batch/stack.h"

#include "agent/broker/current_input.h"
#include "proto/segment.h"

struct stack_walker {
    struct module_cache *modules;
    struct unwinder *unwinder;
    struct frame frames[STACK_DEPTH_LIMIT];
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
    size_t count = MIN(kernel.length, STACK_DEPTH_LIMIT / 2);

    for (size_t i = 0; i < count; i++)
        walker->frames[i] = frame_in_kernel(walker->modules, kernel.addresses[i] - (i > 0));
    if (!user)
        return (struct stack){walker->frames, count, .is_complete = count > 0};

    struct unwound unwound =
        unwind(walker->unwinder, space, user, walker->frames + count, STACK_DEPTH_LIMIT - count);

    input_end();
    return (struct stack){walker->frames, count + unwound.count, unwound.is_complete};
}
