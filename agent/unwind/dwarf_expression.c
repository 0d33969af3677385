#include "agent/unwind/dwarf_expression.h"

#include <dwarf.h>

#define MAX_DEPTH 16
#define MAX_STEPS 256 /* an expression can loop */

/* A mistake fails the cursor, which ends the run. */
struct evaluation {
    struct cursor code;
    struct frame_state *state;
    uint64_t values[MAX_DEPTH];
    size_t depth;
};

static void push(struct evaluation *run, uint64_t value)
{
    if (run->depth == MAX_DEPTH)
        cursor_fail(&run->code);
    else
        run->values[run->depth++] = value;
}

static uint64_t peek(struct evaluation *run, size_t below_top)
{
    if (below_top < run->depth)
        return run->values[run->depth - 1 - below_top];
    cursor_fail(&run->code);
    return 0;
}

static uint64_t pop(struct evaluation *run)
{
    uint64_t value = peek(run, 0);

    run->depth -= run->depth > 0;
    return value;
}

static void push_register(struct evaluation *run, uint64_t number)
{
    uint64_t value;

    if (frame_state_register(run->state, register_from_dwarf(number), &value))
        push(run, value + cursor_sleb(&run->code));
    else
        cursor_fail(&run->code);
}

static void dereference(struct evaluation *run)
{
    uint64_t value;

    if (frame_state_word(run->state, pop(run), &value))
        push(run, value);
    else
        cursor_fail(&run->code);
}

/* From DW_OP_const1u on they come in pairs, unsigned and signed, of 1, 2, 4 and 8 bytes. */
static void push_constant(struct evaluation *run, unsigned rank)
{
    size_t size = (size_t)1 << rank / 2, unused_bits = 64 - 8 * size;
    uint64_t value = cursor_number(&run->code, size);

    push(run, rank % 2 ? (uint64_t)((int64_t)(value << unused_bits) >> unused_bits) : value);
}

static void jump_if(struct evaluation *run, bool condition)
{
    int16_t distance = (int16_t)cursor_u16(&run->code);

    if (condition)
        cursor_seek(&run->code, run->code.at + distance);
}

static uint64_t combine(struct evaluation *run, uint8_t operation)
{
    uint64_t right = pop(run), left = pop(run);

    switch (operation) {
    case DW_OP_plus:
        return left + right;
    case DW_OP_minus:
        return left - right;
    case DW_OP_mul:
        return left * right;
    case DW_OP_and:
        return left & right;
    case DW_OP_or:
        return left | right;
    case DW_OP_xor:
        return left ^ right;
    case DW_OP_shl:
        return right < 64 ? left << right : 0;
    case DW_OP_shr:
        return right < 64 ? left >> right : 0;
    case DW_OP_eq:
        return left == right;
    case DW_OP_ne:
        return left != right;
    case DW_OP_ge:
        return (int64_t)left >= (int64_t)right;
    case DW_OP_gt:
        return (int64_t)left > (int64_t)right;
    case DW_OP_le:
        return (int64_t)left <= (int64_t)right;
    case DW_OP_lt:
        return (int64_t)left < (int64_t)right;
    default:
        cursor_fail(&run->code);
        return 0;
    }
}

static void operate(struct evaluation *run, uint8_t operation)
{
    switch (operation) {
    case DW_OP_lit0 ... DW_OP_lit31:
        return push(run, operation - DW_OP_lit0);
    case DW_OP_const1u ... DW_OP_const8s:
        return push_constant(run, operation - DW_OP_const1u);
    case DW_OP_constu:
        return push(run, cursor_uleb(&run->code));
    case DW_OP_consts:
        return push(run, cursor_sleb(&run->code));
    case DW_OP_breg0 ... DW_OP_breg31:
        return push_register(run, operation - DW_OP_breg0);
    case DW_OP_bregx:
        return push_register(run, cursor_uleb(&run->code));
    case DW_OP_deref:
        return dereference(run);
    case DW_OP_plus_uconst:
        return push(run, pop(run) + cursor_uleb(&run->code));
    case DW_OP_dup:
        return push(run, peek(run, 0));
    case DW_OP_over:
        return push(run, peek(run, 1));
    case DW_OP_drop:
        return (void)pop(run);
    case DW_OP_skip:
        return jump_if(run, true);
    case DW_OP_bra:
        return jump_if(run, pop(run) != 0);
    case DW_OP_nop:
        return;
    default:
        return push(run, combine(run, operation));
    }
}

bool expression_evaluate(struct cursor code, struct frame_state *state, const uint64_t *first,
                         uint64_t *result)
{
    struct evaluation run = {.code = code, .state = state};

    if (first)
        push(&run, *first);
    for (int steps = 0; steps < MAX_STEPS && cursor_left(&run.code); steps++)
        operate(&run, cursor_u8(&run.code));
    *result = pop(&run);
    return !run.code.failed && !cursor_left(&run.code);
}
