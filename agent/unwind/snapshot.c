#include "agent/unwind/snapshot.h"

#include <string.h>

#if defined(__x86_64__)

void snapshot_set_registers(struct snapshot *snapshot, const struct user_regs_struct *saved)
{
    snapshot->is_32_bit = saved->cs == CODE_SEGMENT_32;
    snapshot->registers = (struct registers){
        REGISTERS_SAMPLED,
        {
            [PERF_REG_X86_AX] = saved->rax,
            [PERF_REG_X86_BX] = saved->rbx,
            [PERF_REG_X86_CX] = saved->rcx,
            [PERF_REG_X86_DX] = saved->rdx,
            [PERF_REG_X86_SI] = saved->rsi,
            [PERF_REG_X86_DI] = saved->rdi,
            [PERF_REG_X86_BP] = saved->rbp,
            [PERF_REG_X86_SP] = saved->rsp,
            [PERF_REG_X86_IP] = saved->rip,
            [PERF_REG_X86_R8] = saved->r8,
            [PERF_REG_X86_R9] = saved->r9,
            [PERF_REG_X86_R10] = saved->r10,
            [PERF_REG_X86_R11] = saved->r11,
            [PERF_REG_X86_R12] = saved->r12,
            [PERF_REG_X86_R13] = saved->r13,
            [PERF_REG_X86_R14] = saved->r14,
            [PERF_REG_X86_R15] = saved->r15,
        },
    };
}

#else

/* The two orders are the same: x0 to x30, sp, pc. */
void snapshot_set_registers(struct snapshot *snapshot, const struct user_regs_struct *saved)
{
    snapshot->registers.known = REGISTERS_SAMPLED;
    memcpy(snapshot->registers.values, saved, sizeof(snapshot->registers.values));
}

#endif

void snapshot_read_stack(struct snapshot *snapshot, struct address_space *space,
                         uint8_t room[static SNAPSHOT_STACK_LIMIT])
{
    snapshot->stack = room;
    snapshot->stack_size = address_space_read(space, snapshot->registers.values[REGISTER_SP], room,
                                              SNAPSHOT_STACK_LIMIT);
}
