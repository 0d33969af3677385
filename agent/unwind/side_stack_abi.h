/* Stack memory that the kernel's own copy lacks, and that a BPF program adds to a sample. */
#pragma once

#include <linux/types.h>

#define RED_ZONE_SIZE 128 /* below the stack pointer; on x86-64 a function may keep data there */

#define SIDE_STACK_BLOCK 1024
#define SIDE_STACK_BLOCKS 28

/*
 * The stack that a thread has left for a while, to handle a signal or to run Go's runtime. Or else
 * the outer end of its own, where the kernel's copy will not get there.
 */
struct side_stack {
    __u64 sp, ip, fp, link; /* of a goroutine; otherwise `ip` is 0 */
    __u64 start;            /* the address of the first byte */
    __u8 bytes[SIDE_STACK_BLOCKS][SIDE_STACK_BLOCK];
};
