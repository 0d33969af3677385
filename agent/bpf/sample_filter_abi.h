/* What the agent and its BPF programs tell each other. */
#pragma once

#include <linux/types.h>

#define FILTER_NAME_LIMIT 8
#define FILTER_TARGET_LIMIT 32768
#define FILTER_RUNTIME_LIMIT 4096 /* processes whose frames are captured */

/*
 * A sample takes as much of its ring as its event asks of the stack, however little there is. So
 * each CPU has outputs that ask for 8, 16 and 32 KiB, and one that asks for 64. Two more ask for
 * none: one has the kernel follow the frame pointers, and the other leaves user space alone.
 */
#define SHORT_OUTPUTS 3
#define CHAIN_OUTPUT (SHORT_OUTPUTS + 1)
#define KERNEL_OUTPUT (CHAIN_OUTPUT + 1)
#define OUTPUTS_PER_CPU (KERNEL_OUTPUT + 1)
#define OUTPUT_COPY_SIZE(output) (8192U << (output))

/* A thread's 16-byte name fits if it equals `bytes` wherever `mask` is set. */
struct filter_name {
    __u64 bytes[2], mask[2];
};

/* What the programs need to know of the architecture, to copy more than the kernel does. */
struct side_stack_settings {
    __u64 signal_stack_offset; /* in a task; 0 if programs are to copy nothing */
    __u64 memory_offset,
        stack_end_offset; /* in a task, and in the struct mm_struct that it has there */
    __u64 has_red_zone;
    /* In a task's saved registers. */
    __u64 stack_pointer_offset, frame_pointer_offset, goroutine_offset;
    __s64 goroutine_slot; /* from the thread pointer */
    /* A signal's uc_stack lies a multiple of the alignment, and this much, below its stack's end.
     */
    __u64 context_alignment, context_distance;
    __u64 saved_stack_pointer_offset; /* from there */
};

/* Fixed before the programs are loaded, so the verifier drops what they do not call for. */
struct filter_settings {
    __u64 wants_all;
    /* The agent's PID namespace; the inode is 0 for the first one. */
    __u64 namespace_device, namespace_inode;
    __u64 name_count;
    struct filter_name names[FILTER_NAME_LIMIT];
    __u64 due_offset; /* where an event keeps the time at which its tick was due; 0 if unknown */
    __u64 stack_pointer_offset;  /* in a task's saved registers; 0 if programs cannot get at them */
    __u64 thread_pointer_offset; /* in a task; 0 if programs may not capture frames */
    struct side_stack_settings side_stacks;
};
