/* Finds a few members of the kernel's structs, in its description of its own types (BTF). */
#pragma once

#include "common/base.h"

/* Each is 0 if there is no telling. */
struct kernel_offsets {
    uint32_t due_time;                             /* of a tick, in struct perf_event */
    uint32_t thread_pointer, signal_stack, memory; /* in struct task_struct */
    uint32_t stack_end;                            /* in struct mm_struct */
};

struct kernel_offsets btf_offsets_read(void);
