/* What task_stack.bpf.c tells task_stack.c. */
#pragma once

#include <linux/types.h>

#define TASK_STACK_REGISTER_LIMIT 34
#define TASK_STACK_CHAIN_LIMIT 127

struct task_stack_result {
    __u64 registers[TASK_STACK_REGISTER_LIMIT]; /* the start of struct pt_regs, as ptrace has it */
    __s64 chain_size;                           /* in bytes; negative if there is none */
    __u64 chain[TASK_STACK_CHAIN_LIMIT];
};
