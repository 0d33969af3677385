#include "agent/unwind/signal_frame.h"

#include <signal.h>
#include <ucontext.h>

#if defined(__x86_64__)

/* mov $15, %rax; syscall */
static const uint8_t sigreturn_code[] = {0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05};

static size_t slot_of(uint8_t number)
{
    static const uint8_t first[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI,
                                    REG_RDI, REG_RBP, REG_RSP, REG_RIP};
    size_t index = number < LENGTH(first) ? first[number] : REG_R8 + number - PERF_REG_X86_R8;

    return offsetof(ucontext_t, uc_mcontext.gregs) + index * sizeof(greg_t);
}

#else

/* mov x8, #139; svc #0 */
static const uint8_t sigreturn_code[] = {0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4};

/* SP and PC follow the others, as they do in a sample. */
static size_t slot_of(uint8_t number)
{
    return sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.regs) + number * sizeof(uint64_t);
}

#endif

bool signal_frame_is_at(struct elf_file *file, uint64_t address)
{
    /* From the furthest back that the code could start, to the furthest on that it could end. */
    struct cursor around =
        elf_file_code(file, address - sizeof(sigreturn_code), 2 * sizeof(sigreturn_code) + 1);

    return !around.failed &&
           memmem(around.bytes, around.size, sigreturn_code, sizeof(sigreturn_code));
}

bool signal_frame_read(struct frame_state *state, struct registers *interrupted)
{
    uint64_t frame = state->registers.values[REGISTER_SP];

    interrupted->known = REGISTERS_SAMPLED;
    for (uint64_t left = REGISTERS_SAMPLED; left; left &= left - 1) {
        uint8_t number = __builtin_ctzll(left);

        if (!frame_state_word(state, frame + slot_of(number), &interrupted->values[number]))
            return false;
    }
    return true;
}
