/* What one machine instruction does to the flow, and to the registers that can lead to a caller. */
#pragma once

#include "common/cursor.h"

#define MAX_INSTRUCTION_SIZE 15
#if defined(__x86_64__)
#define CODE_ALIGNMENT UINT64_C(1)
#else
#define CODE_ALIGNMENT UINT64_C(4)
#endif

enum insn_operand {
    PLACE_SP,
    PLACE_FP,
    PLACE_LINK,
    PLACE_OTHER,
    /* Plus its DWARF number. Only x86 tells these apart, and only as far as a stack pointer needs.
     */
    PLACE_GENERAL,
    PLACE_COUNT = PLACE_GENERAL + 16
};

struct move {
    enum {
        MOVE_SET,
        MOVE_LOAD,
        MOVE_STORE
    } kind;
    enum insn_operand place,
        base; /* place = base + offset; or it is loaded from, or stored, there */
    int32_t offset;
};

enum flow {
    FLOW_NEXT,
    FLOW_CALL,
    FLOW_BRANCH, /* to the target, or on */
    FLOW_JUMP,
    FLOW_RETURN,    /* to PLACE_LINK */
    FLOW_TAIL_CALL, /* a jump to a function in another file, which returns there for us */
    FLOW_COMPUTED,  /* a jump that may be either a switch or a tail call */
    FLOW_STOP,      /* a trap, or no instruction at all */
};

struct instruction {
    size_t size;
    enum flow flow;
    bool is_padding; /* it does nothing */
    uint64_t target; /* 0 if it comes from a register or from memory */
    struct move moves[3];
    size_t move_count;
};

struct instruction instruction_decode(struct cursor code, uint64_t address);

static inline void instruction_add(struct instruction *instruction, struct move move)
{
    if (move.place != PLACE_OTHER && instruction->move_count < LENGTH(instruction->moves))
        instruction->moves[instruction->move_count++] = move;
}
