/* What task_stack.bpf.c tells task_stack.c. */
#pragma once

#include <linux/types.h>

#define PEEK_REGISTER_LIMIT 34
#define PEEK_CHAIN_LIMIT 127

struct peek_result {
    __u64 registers[PEEK_REGISTER_LIMIT]; /* the start of struct pt_regs, as ptrace has it */
    __s64 chain_size;                     /* in bytes; negative if there is none */
    __u64 chain[PEEK_CHAIN_LIMIT];
};
