/* One row of a DWARF unwind table: where each of the caller's registers is, at one address. */
#pragma once

#include "agent/elf/eh_frame.h"
#include "agent/unwind/frame_state.h"

/* Offsets count from the CFA, which is the stack pointer as it was before the call. */
enum register_rule {
    UNCHANGED,
    UNDEFINED,
    AT_OFFSET,
    IS_OFFSET,
    IN_REGISTER, /* plus the offset */
    AT_EXPRESSION,
    IS_EXPRESSION,
};

struct location {
    uint8_t kind; /* enum register_rule */
    uint8_t base;
    uint16_t expression_size;
    int32_t offset;
    const uint8_t *expression;
};

struct cfi_row {
    struct location cfa;
    struct location registers[REGISTER_COUNT + 1]; /* the last takes those that we do not follow */
    uint8_t return_register;
};

/* Runs the entry's instructions up to `address`. The row points into them. */
bool cfi_row_find(const struct frame_entry *entry, uint64_t address, struct cfi_row *row);
/* Works out the caller's registers, as far as they can be known. False if its IP cannot. */
bool cfi_row_apply(const struct cfi_row *row, struct frame_state *state, struct registers *caller);
