/* What filter.c tells filter.bpf.c before loading it. */
#pragma once

#include <linux/types.h>

#define FILTER_NAME_LIMIT 8
#define FILTER_TARGET_LIMIT 32768

/* A thread's 16-byte name fits if it equals `bytes` wherever `mask` is set. */
struct filter_name {
    __u64 bytes[2], mask[2];
};

struct filter_settings {
    /* The agent's PID namespace; the inode is 0 for the first one. */
    __u64 namespace_device, namespace_inode;
    __u64 name_count;
    struct filter_name names[FILTER_NAME_LIMIT];
};
