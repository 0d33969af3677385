#include "agent/batch/stack.h"

#include "agent/broker/current_input.h"
#include "agent/runtime/mixed_stack.h"
#include "agent/symbols/module_internal.h"
#include "proto/segment.h"

#include <string.h>

struct stack_walker {
    struct module_cache *modules;
    struct unwinder *unwinder;
    struct mixed_walker *mixed; /* NULL until a runtime is met */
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
    mixed_walker_free(walker->mixed);
    free(walker);
}

void stack_walker_allow_reading_stacks(struct stack_walker *walker)
{
    unwinder_allow_reading_stacks(walker->unwinder);
}

static struct unwound walk_user(struct stack_walker *walker, struct thread_state state, size_t from)
{
    struct process *process = state.thread->process;
    struct frame *frames = walker->frames + from;

    process_runtimes_refresh(&process->runtimes, state.time);
    if (!process->runtimes.has_any)
        return unwind(walker->unwinder, process->space, state.user, frames,
                      STACK_DEPTH_LIMIT - from);

    struct mixed_sample sample = {
        .snapshot = state.user,
        .time = state.time,
        .process_name = process->name,
        .thread_name = state.thread->name,
        .is_main_thread = state.thread->tid == process->pid,
        .is_asleep = state.is_asleep,
    };

    walker->mixed = walker->mixed ?: mixed_walker_new();
    return mixed_walk(walker->mixed, walker->unwinder, &process->runtimes, &sample, frames,
                      STACK_DEPTH_LIMIT - from);
}

struct stack stack_walk(struct stack_walker *walker, struct thread_state state)
{
    size_t count = walker->kernel_count = MIN(state.kernel.length, STACK_DEPTH_LIMIT / 2);

    module_cache_begin_sample(walker->modules, state.time);
    for (size_t i = 0; i < count; i++)
        walker->frames[i] = frame_in_kernel(walker->modules, state.kernel.addresses[i] - (i > 0));
    if (!state.user)
        return (struct stack){walker->frames, count, .is_complete = count > 0};

    struct unwound unwound = walk_user(walker, state, count);

    input_end();
    return (struct stack){walker->frames, count + unwound.count, unwound.is_complete};
}

struct stack stack_set_leaf(struct stack_walker *walker, struct stack stack,
                            struct address_space *space, uint64_t address)
{
    struct frame *frames = walker->frames;

    if (address <= INT64_MAX) {
        frames += walker->kernel_count;
        /* A runtime's frames say more than the address would. */
        if (stack.count == walker->kernel_count ||
            !(frames->module->sources || frames->module->runtime))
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
