/* What the agent and the BPF programs that sum VM exits tell each other. */
#pragma once

#include <linux/types.h>

#define EXIT_SUM_LIMIT 32768
#define EXIT_SUMS_OF_A_VCPU 512 /* with an address, between two drains */
#define EXIT_REASON_LIMIT 512   /* of those that only interrupt */

/* The first two are kvm_exit's own numbers. */
enum exit_isa {
    ISA_VMX = 1,
    ISA_SVM,
    ISA_ARM,
};

/* arm64 has a class of exception only for a trap. The other exits get numbers above those. */
#define ARM_TRAP 2
#define ARM_NO_TRAP 0x100

enum exit_operand {
    OPERAND_NONE,
    OPERAND_MSR_READ,
    OPERAND_MSR_WRITE,
    OPERAND_PORT,
    OPERAND_MMIO, /* the page */
    OPERAND_IS_WFE,
};

struct exit_key {
    __u64 address, operand;
    __u32 pid, tid, reason;
    __u8 isa;
    __u8 operand_kind;
    __u8 is_overflow; /* it has no address and no operand, as the vCPU has too many sums */
    __u8 is_tally;    /* no exit: its count is that of the vCPU's sums */
};

struct exit_sum {
    __u64 count, time;
};

/* In a tracepoint's record. The size is 0 if there is no such field. */
struct record_field {
    __u16 offset, size;
};

struct exit_layout {
    struct record_field reason, address, isa; /* of kvm_exit */
    struct record_field arm_outcome;
    struct record_field msr, is_msr_write, port, mmio, is_wfe; /* of the others */
};
