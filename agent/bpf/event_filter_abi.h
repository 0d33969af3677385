/* What the agent tells the programs of event_filter.bpf.c. */
#pragma once

#include <linux/types.h>

#define SYSCALL_LIMIT 1024

enum syscall_edge {
    SYSCALL_ENTER,
    SYSCALL_EXIT,
    SYSCALL_EDGES
};

/* Of tracepoints and software events. */
struct thinning_rate {
    __u64 period;   /* one in so many is sampled; or 0 to go by the interval */
    __u64 interval; /* nanoseconds between one thread's samples of one tracepoint, in a storm */
};
