/*
 * Adds a side stack to a payload, where there is one.
 *
 * Go's runtime is known by its shape alone, so that no process needs setting up. Each of its
 * threads has a signal stack of one size, and keeps a pointer to a goroutine (struct g), which
 * leads to the thread (struct m), and from there to the goroutine that it is working for. See
 * runtime2.go.
 */
#pragma once

#include "agent/bpf/sample_filter.bpf.h"

#define PROBES_IN_A_ROUND 16
#define SMALLEST_PAGE 4096
#define NO_PAGE (~0ULL) /* reading it fails without the cost of a page fault */
#define DEEPEST_STACK (8 << 20)
#define KERNEL_COPY_PAGES 15 /* a record holds a little more, in all */
#define DEEP_STACK_BLOCKS 20 /* these take their room from the kernel's copy */
#define VARIABLE_TABLE_WORDS 64
#define GO_SIGNAL_STACK_SIZE 32768
#define GO_CURRENT_OFFSET 192 /* of m.curg, until 1.25 took a word out of the saved registers */

struct span {
    __u64 start, end;
};

#define UNKNOWN_END (~0ULL)

/* As a task has it. */
struct signal_stack {
    __u64 start, size;
};

struct goroutine {
    __u64 stack_start, stack_end, unused[4], thread;
    __u64 sp, ip, self, context, last[3]; /* `last` ends in, or begins with, the link and fp */
};

static __always_inline __u64 user_word(__u64 address)
{
    __u64 word = 0;

    bpf_probe_read_user(&word, sizeof(word), (void *)address);
    return word;
}

static __always_inline __u64 kernel_word(__u64 address)
{
    __u64 word = 0;

    bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
    return word;
}

static __always_inline __u64 saved_register(__u64 offset)
{
    return kernel_word(bpf_task_pt_regs(bpf_get_current_task_btf()) + offset);
}

static __always_inline struct signal_stack find_signal_stack(void)
{
    struct signal_stack stack = {0};

    bpf_probe_read_kernel(
        &stack, sizeof(stack),
        (void *)(bpf_get_current_task() + settings.side_stacks.signal_stack_offset));
    return stack;
}

/* The verifier checks a global function once, however often it is called. So these are. */
__attribute__((noinline)) __u64 find_context_near(__u64 place, __u64 start)
{
    if (!settings.side_stacks.signal_stack_offset)
        return 0;
#pragma nounroll
    for (int i = 0; i < PROBES_IN_A_ROUND; i++, place -= settings.side_stacks.context_alignment)
        if (user_word(place) == start)
            return place;
    return 0;
}

/* How much the kernel saves above it depends on the CPU, so the uc_stack is found by its value. */
__attribute__((noinline)) __u64 find_interrupted_sp(__u64 start, __u64 end)
{
    __u64 alignment = settings.side_stacks.context_alignment, found = 0;
    __u64 place = (end & -alignment) - settings.side_stacks.context_distance;

    if (!settings.side_stacks.signal_stack_offset)
        return 0;
#pragma nounroll
    for (int i = 0; i < PROBES_IN_A_ROUND && !found; i++, place -= PROBES_IN_A_ROUND * alignment)
        found = find_context_near(place, start);
    return found ? user_word(found + settings.side_stacks.saved_stack_pointer_offset) : 0;
}

/* A thread's first member is the goroutine that stands for its own stack. */
static __always_inline __u64 go_thread_of(__u64 goroutine)
{
    __u64 thread = user_word(goroutine + __builtin_offsetof(struct goroutine, thread));

    return thread && user_word(user_word(thread) + __builtin_offsetof(struct goroutine, thread)) ==
                         thread
               ? thread
               : 0;
}

static __always_inline int read_goroutine(struct goroutine *goroutine, __u64 thread, __u64 offset)
{
    __u64 address = user_word(thread + offset);

    return address && !bpf_probe_read_user(goroutine, sizeof(*goroutine), (void *)address) &&
           goroutine->thread == thread;
}

/* False unless the thread works for a goroutine, and has left its stack. */
static __always_inline int find_goroutine(struct side_stack *side, __u64 sp, struct span *span)
{
    __u64 thread = go_thread_of(saved_register(settings.side_stacks.goroutine_offset));
    struct goroutine goroutine;

    if (!thread) /* C has its own uses for that register */
        thread = go_thread_of(
            user_word(kernel_word(bpf_get_current_task() + settings.thread_pointer_offset) +
                      settings.side_stacks.goroutine_slot));
    if (!thread)
        return 0;
    if (read_goroutine(&goroutine, thread, GO_CURRENT_OFFSET)) {
        goroutine.last[0] = goroutine.last[1];
        goroutine.last[1] = goroutine.last[2];
    } else if (!read_goroutine(&goroutine, thread, GO_CURRENT_OFFSET - sizeof(__u64))) {
        return 0;
    }
    if (!goroutine.sp || (sp >= goroutine.stack_start && sp < goroutine.stack_end))
        return 0;
    side->sp = goroutine.sp;
    side->ip = goroutine.ip;
    side->link = goroutine.last[0];
    side->fp = goroutine.last[1];
    /* On arm64, a frame pointer is kept just below the stack pointer. */
    *span = (struct span){goroutine.sp - sizeof(__u64), goroutine.stack_end};
    return 1;
}

static __always_inline int is_main_thread(void)
{
    __u64 ids = bpf_get_current_pid_tgid();

    return ids >> 32 == (__u32)ids;
}

/* The end of a thread's stack is at its thread pointer, beyond its thread-local variables. */
static __always_inline __u64 find_stack_end(void)
{
    __u64 task = bpf_get_current_task();

    if (!is_main_thread())
        return kernel_word(task + settings.thread_pointer_offset);
    return kernel_word(kernel_word(task + settings.side_stacks.memory_offset) +
                       settings.side_stacks.stack_end_offset);
}

/* On x86 those lie below the thread pointer, and the table that it has next says where. */
static __always_inline __u64 below_variables(__u64 end, __u64 sp, __u64 *room)
{
    __u64 depth = end - sp;

    if (bpf_probe_read_user(room, VARIABLE_TABLE_WORDS * sizeof(*room),
                            (void *)user_word(end + sizeof(*room))))
        return end;
#pragma nounroll
    for (int i = 0; i < VARIABLE_TABLE_WORDS; i++)
        depth = room[i] - sp < depth ? room[i] - sp : depth;
    return sp + depth;
}

/* The kernel's copy also stops at a page that was never touched, as in a large local array. */
static __always_inline struct span find_outer_end(__u64 sp, __u64 *room)
{
    __u64 end = find_stack_end(), page = (sp | (SMALLEST_PAGE - 1)) + 1, blocks = DEEP_STACK_BLOCKS;
    char byte;

    if (end - sp > DEEPEST_STACK || end - sp < 2 * SMALLEST_PAGE)
        return (struct span){0};
#pragma nounroll
    for (int i = 0; i < KERNEL_COPY_PAGES && page < end; i++, page += SMALLEST_PAGE)
        if (bpf_probe_read_user(&byte, 1, (void *)page)) {
            blocks = SIDE_STACK_BLOCKS;
            break;
        }
    if (page < end && !is_main_thread())
        end = below_variables(end, sp, room);
    if (page >= end)
        return (struct span){0};

    __u64 start = end - (blocks - 1) * SIDE_STACK_BLOCK;

    return (struct span){start > page ? start : page, end};
}

/* Fills a section at `at` in the payload, and returns its size, or 0 if there is nothing to send.
 */
__attribute__((noinline)) __u64 copy_side_stack(__u64 at, __u64 start, __u64 end)
{
    if (!settings.side_stacks.signal_stack_offset)
        return 0;

    struct payload_builder payload = {payload_begin().bytes, at};
    struct side_stack *side = payload_add(&payload, SECTION_SIDE_STACK, sizeof(*side));
    __u32 blocks = 0;
    long failure = 0;

    if (!side)
        return 0;
    side->start = start & -SIDE_STACK_BLOCK;
#pragma nounroll
    for (; blocks < SIDE_STACK_BLOCKS; blocks++) {
        __u64 address = side->start + (__u64)blocks * SIDE_STACK_BLOCK;

        if (address >= end)
            break;
        /* What cannot be read is left as zeros, which is what an untouched page holds. */
        failure =
            bpf_probe_read_user(side->bytes[blocks], SIDE_STACK_BLOCK,
                                (void *)(failure && address % SMALLEST_PAGE ? NO_PAGE : address));
        if (failure && end == UNKNOWN_END)
            break;
    }

    struct section_header *header = (struct section_header *)side - 1;

    header->size = __builtin_offsetof(struct side_stack, bytes) + blocks * SIDE_STACK_BLOCK;
    return sizeof(*header) + header->size;
}

/* Likewise, for whichever side stack the thread has. */
__attribute__((noinline)) __u64 add_side_stack(__u64 at, __u64 sp)
{
    if (!settings.side_stacks.signal_stack_offset)
        return 0;

    struct payload_builder payload = {payload_begin().bytes, at};
    struct side_stack *side = payload_add(&payload, SECTION_SIDE_STACK, sizeof(*side));
    struct signal_stack signal_stack = find_signal_stack();
    struct span span;

    if (!side)
        return 0;
    side->sp = side->ip = side->fp = side->link = 0;
    if (sp - signal_stack.start < signal_stack.size)
        span = (struct span){
            find_interrupted_sp(signal_stack.start, signal_stack.start + signal_stack.size),
            UNKNOWN_END};
    else if (signal_stack.size != GO_SIGNAL_STACK_SIZE || !find_goroutine(side, sp, &span))
        span = find_outer_end(sp, (__u64 *)side->bytes);
    return span.start ? copy_side_stack(at, span.start, span.end) : 0;
}
