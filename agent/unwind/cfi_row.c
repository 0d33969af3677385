#include "agent/unwind/cfi_row.h"

#include "agent/unwind/dwarf_expression.h"

#include <dwarf.h>

#define MAX_REMEMBERED 4 /* compilers use one */

/* A mistake fails the cursor, which ends the run. */
struct interpreter {
    const struct frame_entry *entry;
    struct cursor code;
    uint64_t address;
    struct cfi_row *row;
    struct cfi_row initial, remembered[MAX_REMEMBERED];
    size_t remembered_count;
};

static int32_t narrow(struct interpreter *run, uint64_t offset)
{
    if ((int64_t)offset != (int32_t)offset)
        cursor_fail(&run->code);
    return (int32_t)offset;
}

static int32_t scaled(struct interpreter *run, uint64_t factor)
{
    return narrow(run, factor * run->entry->data_alignment);
}

static uint8_t read_register(struct interpreter *run)
{
    return register_from_dwarf(cursor_uleb(&run->code));
}

static struct location read_expression(struct interpreter *run, enum register_rule kind)
{
    struct cursor code = cursor_slice(&run->code, cursor_uleb(&run->code));

    if (code.size > UINT16_MAX)
        cursor_fail(&run->code);
    return (struct location){kind, .expression_size = code.size, .expression = code.bytes};
}

/* For the instructions that begin with the number of a register. */
static struct location read_location(struct interpreter *run, uint8_t instruction, uint8_t number)
{
    struct cursor *code = &run->code;

    switch (instruction) {
    case DW_CFA_offset_extended:
        return (struct location){AT_OFFSET, .offset = scaled(run, cursor_uleb(code))};
    case DW_CFA_offset_extended_sf:
        return (struct location){AT_OFFSET, .offset = scaled(run, cursor_sleb(code))};
    case DW_CFA_GNU_negative_offset_extended:
        return (struct location){AT_OFFSET, .offset = scaled(run, -cursor_uleb(code))};
    case DW_CFA_val_offset:
        return (struct location){IS_OFFSET, .offset = scaled(run, cursor_uleb(code))};
    case DW_CFA_val_offset_sf:
        return (struct location){IS_OFFSET, .offset = scaled(run, cursor_sleb(code))};
    case DW_CFA_register:
        return (struct location){IN_REGISTER, .base = read_register(run)};
    case DW_CFA_expression:
        return read_expression(run, AT_EXPRESSION);
    case DW_CFA_val_expression:
        return read_expression(run, IS_EXPRESSION);
    case DW_CFA_restore_extended:
        return run->initial.registers[number];
    case DW_CFA_undefined:
        return (struct location){.kind = UNDEFINED};
    default:
        if (instruction != DW_CFA_same_value)
            cursor_fail(code);
        return (struct location){.kind = UNCHANGED};
    }
}

static void locate(struct interpreter *run, uint8_t instruction, uint8_t number)
{
    run->row->registers[number] = read_location(run, instruction, number);
}

static void define_cfa(struct interpreter *run, uint8_t instruction)
{
    struct location *cfa = &run->row->cfa;

    if (instruction == DW_CFA_def_cfa || instruction == DW_CFA_def_cfa_sf ||
        instruction == DW_CFA_def_cfa_register) {
        cfa->kind = IN_REGISTER;
        cfa->base = read_register(run);
    }
    if (instruction == DW_CFA_def_cfa || instruction == DW_CFA_def_cfa_offset)
        cfa->offset = narrow(run, cursor_uleb(&run->code));
    if (instruction == DW_CFA_def_cfa_sf || instruction == DW_CFA_def_cfa_offset_sf)
        cfa->offset = scaled(run, cursor_sleb(&run->code));
    if (instruction == DW_CFA_def_cfa_expression) {
        int32_t offset = cfa->offset; /* assembly goes back to a register, and expects it kept */

        *cfa = read_expression(run, IS_EXPRESSION);
        cfa->offset = offset;
    }
}

static void remember(struct interpreter *run)
{
    if (run->remembered_count == MAX_REMEMBERED)
        cursor_fail(&run->code);
    else
        run->remembered[run->remembered_count++] = *run->row;
}

static void recall(struct interpreter *run)
{
    if (run->remembered_count == 0)
        cursor_fail(&run->code);
    else
        *run->row = run->remembered[--run->remembered_count];
}

static void advance(struct interpreter *run, uint64_t instructions)
{
    run->address += instructions * run->entry->code_alignment;
}

static void execute(struct interpreter *run, uint8_t instruction)
{
    uint8_t operand = instruction & 0x3f;

    switch (instruction) {
    case DW_CFA_advance_loc ... DW_CFA_advance_loc + 0x3f:
        return advance(run, operand);
    case DW_CFA_advance_loc1 ... DW_CFA_advance_loc4:
        return advance(run, cursor_number(&run->code, 1 << (instruction - DW_CFA_advance_loc1)));
    case DW_CFA_offset ... DW_CFA_offset + 0x3f:
        return locate(run, DW_CFA_offset_extended, register_from_dwarf(operand));
    case DW_CFA_restore ... DW_CFA_restore + 0x3f:
        return locate(run, DW_CFA_restore_extended, register_from_dwarf(operand));
    case DW_CFA_def_cfa ... DW_CFA_def_cfa_expression:
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_offset_sf:
        return define_cfa(run, instruction);
    case DW_CFA_remember_state:
        return remember(run);
    case DW_CFA_restore_state:
        return recall(run);
    case DW_CFA_GNU_args_size:
        return (void)cursor_uleb(&run->code);
    case DW_CFA_AARCH64_negate_ra_state: /* signatures are removed whether there is one or not */
    case DW_CFA_nop:
        return;
    default:
        return locate(run, instruction, read_register(run));
    }
}

static bool execute_until(struct interpreter *run, struct cursor code, uint64_t address)
{
    run->code = code;
    while (cursor_left(&run->code) && run->address <= address)
        execute(run, cursor_u8(&run->code));
    return !run->code.failed;
}

bool cfi_row_find(const struct frame_entry *entry, uint64_t address, struct cfi_row *row)
{
    struct interpreter run; /* most of it is never touched */

    run.entry = entry;
    run.address = entry->code.start;
    run.row = row;
    run.remembered_count = 0;
    run.initial = *row =
        (struct cfi_row){.return_register = register_from_dwarf(entry->return_register)};
    if (!execute_until(&run, entry->common_instructions, address))
        return false;
    run.initial = *row;
    return execute_until(&run, entry->instructions, address) && row->cfa.kind != UNCHANGED &&
           row->return_register != NO_REGISTER;
}

/* `cfa` is NULL while that itself is being worked out. */
static bool evaluate(const struct location *location, struct frame_state *state,
                     const uint64_t *cfa, uint64_t *value)
{
    bool is_known = false;

    if (location->kind == AT_EXPRESSION || location->kind == IS_EXPRESSION) {
        is_known = expression_evaluate(cursor_over(location->expression, location->expression_size),
                                       state, cfa, value);
    } else if (location->kind == IN_REGISTER) {
        is_known = frame_state_register(state, location->base, value);
        *value += location->offset;
    } else if (cfa && (location->kind == AT_OFFSET || location->kind == IS_OFFSET)) {
        is_known = true;
        *value = *cfa + location->offset;
    }
    return is_known;
}

static bool recover(const struct cfi_row *row, uint8_t number, struct frame_state *state,
                    uint64_t cfa, uint64_t *value)
{
    const struct location *location = &row->registers[number];

    if (location->kind != UNCHANGED) {
        if (!evaluate(location, state, &cfa, value))
            return false;
        if (location->kind != AT_OFFSET && location->kind != AT_EXPRESSION)
            return true;
        if (frame_state_word(state, *value, value))
            return true;
        /* Tables do not mention pops: a slot below the stack pointer has been restored from. */
        if (*value >= state->stack_start)
            return false;
    }
    *value = state->registers.values[number];
    /* Assembly keeps values in any register across calls of its own, and its tables say so. */
    return number != REGISTER_IP && frame_state_knows(state, number);
}

/* On arm64, glibc's table for lazy binding omits what the PLT pushed, return address and all. */
static uint64_t overhang(const struct location *return_address)
{
    bool is_outside = return_address->kind == AT_OFFSET && return_address->offset >= 0;

    return is_outside ? return_address->offset + sizeof(uint64_t) : 0;
}

bool cfi_row_apply(const struct cfi_row *row, struct frame_state *state, struct registers *caller)
{
    uint64_t cfa = 0;

    if (!evaluate(&row->cfa, state, NULL, &cfa))
        return false;
    *caller = (struct registers){0};
    for (int number = 0; number < REGISTER_COUNT; number++)
        if (recover(row, number, state, cfa, &caller->values[number]))
            caller->known |= REGISTER_BIT(number);
    if (!(caller->known & REGISTER_BIT(row->return_register)))
        return false;
    if (row->registers[REGISTER_SP].kind == UNCHANGED)
        caller->values[REGISTER_SP] = cfa + overhang(&row->registers[row->return_register]);
    caller->values[REGISTER_IP] = without_signature(caller->values[row->return_register]);
    caller->known &= ~REGISTER_BIT(REGISTER_RETURN);
    caller->known |= REGISTER_BIT(REGISTER_IP) | REGISTER_BIT(REGISTER_SP);
    return true;
}
