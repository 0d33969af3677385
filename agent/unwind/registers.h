/* A thread's user registers, in the order in which perf events deliver them. */
#pragma once

#include "common/base.h"

#include <asm/perf_regs.h>

#if defined(__x86_64__)

#define REGISTER_COUNT (PERF_REG_X86_R15 + 1)
#define REGISTER_IP PERF_REG_X86_IP
#define REGISTER_SP PERF_REG_X86_SP
#define REGISTER_FP PERF_REG_X86_BP
#define REGISTER_ARGUMENT PERF_REG_X86_DI /* the first of a system call */
#define CODE_SEGMENT_32 0x23              /* what CS holds in a 32-bit program */
/* The general registers and the instruction pointer. The flags and segments lie between. */
#define REGISTERS_SAMPLED ((UINT64_C(0xff) << PERF_REG_X86_R8) | ((2 << PERF_REG_X86_IP) - 1))

#elif defined(__aarch64__)

#define REGISTER_COUNT (PERF_REG_ARM64_PC + 1)
#define REGISTER_IP PERF_REG_ARM64_PC
#define REGISTER_SP PERF_REG_ARM64_SP
#define REGISTER_FP PERF_REG_ARM64_X29
#define REGISTER_ARGUMENT PERF_REG_ARM64_X0
#define REGISTERS_SAMPLED ((UINT64_C(1) << REGISTER_COUNT) - 1)

#else
#error "virtprof runs on x86-64 and arm64"
#endif

struct registers {
    uint64_t known; /* a bit for each value that is there; a snapshot always has IP and SP */
    uint64_t values[REGISTER_COUNT];
};
