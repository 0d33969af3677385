/* What a walk knows at one frame: the registers, and the copy of the stack. */
#pragma once

#include "agent/unwind/registers.h"

#include <string.h>

#define REGISTER_BIT(number) (UINT64_C(1) << (number))
#define NO_REGISTER REGISTER_COUNT

#if defined(__x86_64__)

#define REGISTER_RETURN REGISTER_IP /* the tables' column for the return address */
#define CALL_PUSHES 8               /* bytes */

static inline uint8_t register_from_dwarf(uint64_t number)
{
    static const uint8_t first[] = {PERF_REG_X86_AX, PERF_REG_X86_DX, PERF_REG_X86_CX,
                                    PERF_REG_X86_BX, PERF_REG_X86_SI, PERF_REG_X86_DI,
                                    PERF_REG_X86_BP, PERF_REG_X86_SP};

    if (number < LENGTH(first))
        return first[number];
    if (number < 16)
        return PERF_REG_X86_R8 + (number - 8);
    return number == 16 ? REGISTER_IP : NO_REGISTER;
}

static inline uint64_t without_signature(uint64_t address)
{
    return address;
}

#else

#define REGISTER_RETURN PERF_REG_ARM64_LR
#define CALL_PUSHES 0

static inline uint8_t register_from_dwarf(uint64_t number)
{
    return MIN(number, NO_REGISTER);
}

/* Pointer authentication signs return addresses in their high bits. Our CPU knows which. */
static inline uint64_t without_signature(uint64_t address)
{
    register uint64_t link __asm__("x30") = address;

    __asm__("hint #7" : "+r"(link)); /* xpaclri, which older CPUs pass over */
    return link;
}

#endif

#define HAS_LINK_REGISTER (CALL_PUSHES == 0)

/* More of the thread's memory, as it was at the same moment. Its size may be 0. */
struct stack_window {
    const uint8_t *bytes;
    uint64_t start, size;
};

struct frame_state {
    struct registers registers;
    const uint8_t *stack;
    uint64_t stack_start, stack_size;
    struct stack_window red_zone, side;
    bool lacked_register; /* one was asked for that is not known */
};

static inline bool frame_state_knows(const struct frame_state *state, uint8_t number)
{
    return state->registers.known & REGISTER_BIT(number);
}

static inline bool frame_state_register(struct frame_state *state, uint8_t number, uint64_t *value)
{
    if (!frame_state_knows(state, number)) {
        state->lacked_register |= number != REGISTER_RETURN;
        return false;
    }
    *value = state->registers.values[number];
    return true;
}

static inline bool window_word(struct stack_window window, uint64_t address, uint64_t *value)
{
    uint64_t offset = address - window.start;

    if (offset >= window.size || window.size - offset < sizeof(*value))
        return false;
    memcpy(value, window.bytes + offset, sizeof(*value));
    return true;
}

static inline bool frame_state_word(const struct frame_state *state, uint64_t address,
                                    uint64_t *value)
{
    return window_word((struct stack_window){state->stack, state->stack_start, state->stack_size},
                       address, value) ||
           window_word(state->side, address, value) || window_word(state->red_zone, address, value);
}

static inline bool frame_state_has_in_copy(const struct frame_state *state, uint64_t address)
{
    return address - state->stack_start < state->stack_size;
}

static inline bool frame_state_has_at_side(const struct frame_state *state, uint64_t address)
{
    return address - state->side.start < state->side.size;
}
