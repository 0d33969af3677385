/* One walk up a stack: what the steps by tables and the steps without them share. */
#pragma once

#include "agent/symbols/address_space.h"
#include "agent/unwind/rule_cache.h"

#define MAX_STACK_SIZE (8 * MIB) /* as far as a pointer is taken to lead up the same stack */

/* Those of the goroutine whose stack is the side stack; or zeros. */
struct goroutine_registers {
    uint64_t sp, ip, fp, link;
};

struct walk {
    struct rule_cache *sites;
    struct address_space *space;
    struct frame_state state;
    struct code_site site;   /* of its IP */
    struct code_site callee; /* where it came from; zeros at first */
    struct goroutine_registers goroutine;
    bool has_guessed;
};

/* The caller that a rule leads to. */
struct step {
    struct code_site site;
    uint64_t ip, sp, fp;
};

enum step_result {
    STEP_FOUND,
    STEP_LACKING, /* it needs a register, or a part of the stack, that we do not have */
    STEP_INVALID, /* it leads to where no code is, or down the stack */
};

struct snapshot;

/* Its cache and address space must be set. */
void walk_start(struct walk *walk, const struct snapshot *snapshot);

static inline struct code_site walk_site_of(struct walk *walk, uint64_t ip, bool is_return)
{
    return (struct code_site){address_space_find(walk->space, ip - is_return), is_return};
}

/* Works out a step by a rule of offsets, without taking it. */
static inline enum step_result walk_try(struct walk *walk, struct rule rule, struct step *step)
{
    struct frame_state *state = &walk->state;
    const uint64_t *values = state->registers.values;

    if (!frame_state_register(state, rule.base, &step->sp))
        return STEP_LACKING;
    step->sp += rule.cfa_offset;
    if (rule.return_offset ? !frame_state_word(state, step->sp + rule.return_offset, &step->ip)
                           : !frame_state_register(state, REGISTER_RETURN, &step->ip))
        return STEP_LACKING;
    /* Tables do not mention pops: a slot below the copy has been restored from. */
    if (!rule.fp_offset || !frame_state_word(state, step->sp + rule.fp_offset, &step->fp))
        step->fp = values[REGISTER_FP];
    step->ip = without_signature(step->ip);
    step->site = walk_site_of(walk, step->ip, true);
    if (step->sp < values[REGISTER_SP] + walk->site.is_call || frame_is_unmapped(step->site.frame))
        return STEP_INVALID;
    return STEP_FOUND;
}

static inline void walk_take(struct walk *walk, const struct step *step)
{
    struct registers *registers = &walk->state.registers;

    registers->values[REGISTER_IP] = step->ip;
    registers->values[REGISTER_SP] = step->sp;
    registers->values[REGISTER_FP] = step->fp;
    registers->known =
        REGISTER_BIT(REGISTER_IP) | REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_FP);
    walk->callee = walk->site;
    walk->site = step->site;
}

bool walk_step_by_row(struct walk *walk);
bool walk_step_over_signal(struct walk *walk);

/* For a step that no table vouches for. */
static inline void walk_guess(struct walk *walk, const struct step *step)
{
    walk_take(walk, step);
    walk->has_guessed = true;
}

/* Whether all that is wrong with a rule of offsets is that the copy is too short for it. */
static inline bool walk_leads_beyond_copy(const struct walk *walk, struct rule rule)
{
    const struct frame_state *state = &walk->state;
    uint64_t end = state->stack_start + state->stack_size;

    if (!frame_state_knows(state, rule.base))
        return false;

    uint64_t cfa = state->registers.values[rule.base] + rule.cfa_offset;

    return cfa > end && !frame_state_has_at_side(state, cfa - 1) &&
           (rule.base == REGISTER_SP || cfa - end < MAX_STACK_SIZE);
}

/* Once the stack pointer has come to the side stack, that is the copy. */
static inline void walk_follow_stack_pointer(struct walk *walk)
{
    struct frame_state *state = &walk->state;
    uint64_t sp = state->registers.values[REGISTER_SP];

    if (!frame_state_has_at_side(state, sp))
        return;
    state->stack = state->side.bytes;
    state->stack_start = state->side.start;
    state->stack_size = state->side.size;
    state->side.size = 0;
    walk->goroutine = (struct goroutine_registers){0};
}
