/*
 * Writes a sample with as much of the stack as it needs.
 *
 * The kernel copies a stack, and follows frame pointers, until it meets a page that it cannot read.
 * Those faults stop the target for longer than all the rest of our work. So a short stack whose end
 * is known is copied here, and its frame pointers are followed only if they lead to another.
 */
#pragma once

#include "agent/bpf/side_stack.bpf.h"

#define WHOLE_STACK_LIMIT (24 * 1024)
#define BEYOND_STACK_END 256 /* has the program's arguments, or the thread's control block */
#define LINKS_FOLLOWED 48
#define LOWEST_ADDRESS (64 * 1024)
#define ADDRESS_BITS 48

struct frame_record {
    __u64 link, return_address;
};

/* 0 unless the thread runs a goroutine, on that one's own stack. */
static __always_inline __u64 find_goroutine_end(__u64 sp)
{
    __u64 goroutine = saved_register(settings.side_stacks.goroutine_offset);
    __u64 thread = go_thread_of(goroutine);

    if (!thread || user_word(thread) == goroutine || sp < user_word(goroutine))
        return 0;
    return user_word(goroutine + __builtin_offsetof(struct goroutine, stack_end));
}

/* On a fiber's stack, the end that is found here is far away, or has all of that stack below it. */
static __always_inline __u64 find_whole_size(__u64 sp)
{
    struct signal_stack signal_stack = find_signal_stack();
    int is_go = signal_stack.size == GO_SIGNAL_STACK_SIZE;
    __u64 end = is_go ? find_goroutine_end(sp) : find_stack_end();

    if (end <= sp || sp - signal_stack.start < signal_stack.size)
        return 0;
    return (end - sp + (is_go ? 0 : BEYOND_STACK_END)) & -sizeof(__u64);
}

/* Fills a section at `at` in the payload. Returns the stack's size, or 0 to leave it to the kernel.
 */
__attribute__((noinline)) __u64 add_whole_stack(__u64 at, __u64 sp)
{
    if (!settings.side_stacks.signal_stack_offset || !settings.stack_pointer_offset)
        return 0;

    struct payload_builder payload = {payload_begin().bytes, at};
    struct section_header *body = payload_add(&payload, SECTION_STACK, WHOLE_STACK_LIMIT);
    __u64 size = find_whole_size(sp);

    __asm__ volatile("" : "+r"(size)); /* so that the verifier sees this very value checked */
    if (!body || !size || size > WHOLE_STACK_LIMIT || bpf_probe_read_user(body, size, (void *)sp))
        return 0;
    body[-1].size = size;
    return size;
}

/* A runtime may call C on the thread's own stack. When in doubt, this says that it has. */
__attribute__((noinline)) int may_lead_elsewhere(__u64 sp, __u64 size)
{
    if (!settings.side_stacks.signal_stack_offset || !settings.stack_pointer_offset)
        return 0;

    __u64 link = saved_register(settings.side_stacks.frame_pointer_offset);

#pragma nounroll
    for (int i = 0; i < LINKS_FOLLOWED && link - sp < size; i++)
        link = user_word(link);
    /* Of a 32-bit program, the chain is all that is used. */
    if (link - sp < size || sp >> 32 == 0 || find_signal_stack().size == GO_SIGNAL_STACK_SIZE)
        return 1;

    struct frame_record record;

    if (link < LOWEST_ADDRESS || link >> ADDRESS_BITS || link % sizeof(link) ||
        bpf_probe_read_user(&record, sizeof(record), (void *)link))
        return 0;
    return record.return_address >= LOWEST_ADDRESS &&
           (!record.link || record.link - link < DEEPEST_STACK || record.link - sp < size);
}

/* Stacks come last: they are left out where an interpreter's frames have taken their room. */
static __always_inline long write_sample(void *context, struct payload_builder payload)
{
    if (!settings.side_stacks.signal_stack_offset)
        return write_to(context, smallest_output(), payload);

    __u64 sp = saved_register(settings.side_stacks.stack_pointer_offset);
    void *red_zone = settings.side_stacks.has_red_zone
                         ? payload_add(&payload, SECTION_RED_ZONE, RED_ZONE_SIZE)
                         : 0;

    if (red_zone && bpf_probe_read_user(red_zone, RED_ZONE_SIZE, (char *)sp - RED_ZONE_SIZE))
        payload.size -= sizeof(struct section_header) + RED_ZONE_SIZE;

    __u64 whole = add_whole_stack(payload.size, sp);
    __u32 output;

    if (whole) {
        payload.size += sizeof(struct section_header) + whole;
        output = may_lead_elsewhere(sp, whole) ? CHAIN_OUTPUT : KERNEL_OUTPUT;
    } else {
        payload.size += add_side_stack(payload.size, sp);
        output = smallest_output();
    }
    return write_to(context, output, payload);
}
