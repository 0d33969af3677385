/* One walk up a stack: what the steps by tables and the steps without them share. */
#pragma once

#include "agent/symbols/address_space.h"
#include "agent/unwind/rule_cache.h"

#define MAX_STACK_SIZE (8 * MIB) /* as far as a pointer is taken to lead up the same stack */

/* A sample's struct side_stack; or zeros, if it has none or the walk has entered it. */
struct side_copy {
    uint64_t sp, ip, fp, link, start;
    const uint8_t *bytes;
    size_t size;
};

struct walk {
    struct rule_cache *sites;
    struct address_space *space;
    struct frame_state machine;
    struct code_site site;   /* where the machine stands */
    struct code_site callee; /* where it came from; zeros at first */
    struct side_copy side;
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

static inline struct code_site walk_site_of(struct walk *walk, uint64_t ip, bool is_return)
{
    return (struct code_site){address_space_find(walk->space, ip - is_return), is_return};
}

/* Works out a step by a rule of offsets, without taking it. */
static inline enum step_result walk_try(struct walk *walk, struct rule rule, struct step *step)
{
    struct frame_state *machine = &walk->machine;
    const uint64_t *values = machine->registers.values;

    if (!machine_register(machine, rule.base, &step->sp))
        return STEP_LACKING;
    step->sp += rule.cfa_offset;
    if (rule.return_offset ? !machine_word(machine, step->sp + rule.return_offset, &step->ip)
                           : !machine_register(machine, REGISTER_RETURN, &step->ip))
        return STEP_LACKING;
    /* Tables do not mention pops: a slot below the copy has been restored from. */
    if (!rule.fp_offset || !machine_word(machine, step->sp + rule.fp_offset, &step->fp))
        step->fp = values[REGISTER_FP];
    step->ip = without_signature(step->ip);
    step->site = walk_site_of(walk, step->ip, true);
    if (step->sp < values[REGISTER_SP] + walk->site.is_call || frame_is_unmapped(step->site.frame))
        return STEP_INVALID;
    return STEP_FOUND;
}

static inline void walk_take(struct walk *walk, const struct step *step)
{
    struct registers *registers = &walk->machine.registers;

    registers->values[REGISTER_IP] = step->ip;
    registers->values[REGISTER_SP] = step->sp;
    registers->values[REGISTER_FP] = step->fp;
    registers->known =
        REGISTER_BIT(REGISTER_IP) | REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_FP);
    walk->callee = walk->site;
    walk->site = step->site;
}

/* For a step that no table vouches for. */
static inline void walk_guess(struct walk *walk, const struct step *step)
{
    walk_take(walk, step);
    walk->has_guessed = true;
}

/* Whether all that is wrong with a rule of offsets is that the copy is too short for it. */
static inline bool walk_leads_beyond_copy(const struct walk *walk, struct rule rule)
{
    const struct frame_state *machine = &walk->machine;
    uint64_t end = machine->stack_start + machine->stack_size;

    if (!machine_knows(machine, rule.base))
        return false;

    uint64_t cfa = machine->registers.values[rule.base] + rule.cfa_offset;

    return cfa > end && (rule.base == REGISTER_SP || cfa - end < MAX_STACK_SIZE);
}

/* Reads from the side stack from now on, if that holds `sp`. */
static inline bool walk_enter_side_stack(struct walk *walk, uint64_t sp)
{
    if (sp - walk->side.start >= walk->side.size)
        return false;
    walk->machine.stack = walk->side.bytes;
    walk->machine.stack_start = walk->side.start;
    walk->machine.stack_size = walk->side.size;
    walk->machine.red_zone = NULL;
    walk->side = (struct side_copy){0};
    return true;
}
