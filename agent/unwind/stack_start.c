#include "agent/unwind/stack_start.h"

#include "agent/unwind/side_stack_abi.h"

#include <unistd.h>

#define LOWEST_CODE (64 * KIB) /* vm.mmap_min_addr */
#define ADDRESS_BITS 56

/* A block of a side stack that could not be read, as when it is swapped out, is left as zeros. */
static bool may_be_unread(const struct frame_state *state, uint64_t address)
{
    uint64_t block = address - address % SIDE_STACK_BLOCK, word;

    if (state->stack != state->side.bytes && !frame_state_has_at_side(state, address))
        return false;
    for (size_t at = 0; at < SIDE_STACK_BLOCK; at += sizeof(word))
        if (frame_state_word(state, block + at, &word) && word)
            return false;
    return true;
}

/* Any other value may lie in code whose mapping we have yet to hear of. */
static bool returns_nowhere(struct walk *walk, struct rule rule)
{
    const struct frame_state *state = &walk->state;
    struct step step;

    return rule.kind == RULE_OFFSETS && walk_try(walk, rule, &step) == STEP_INVALID &&
           step.sp >= state->registers.values[REGISTER_SP] &&
           (step.ip < LOWEST_CODE || step.ip >> ADDRESS_BITS ||
            step.ip - state->stack_start <= state->stack_size) &&
           !may_be_unread(state, step.sp + rule.return_offset);
}

/* A call would have written to the page that the kernel could not read. */
static bool has_no_return_slot(const struct walk *walk, struct rule rule)
{
    const struct frame_state *state = &walk->state;
    uint64_t end = state->stack_start + state->stack_size;

    return rule.kind == RULE_OFFSETS && rule.return_offset && frame_state_knows(state, rule.base) &&
           state->registers.values[rule.base] + rule.cfa_offset + rule.return_offset == end &&
           end % getpagesize() == 0;
}

bool stack_has_sound_last_step(struct walk *walk)
{
    return walk->callee.frame.module && site_table_is_sound(walk->sites, walk->callee);
}

bool stack_surely_starts(struct walk *walk, struct rule rule)
{
    if (!walk->site.frame.module->binary)
        return false;
    if (returns_nowhere(walk, rule))
        return site_table_is_sound(walk->sites, walk->site);
    /* The return address was put there, to lead into the code that ends the fiber. */
    return walk->site.is_call && site_call_kind(walk->sites, walk->site) == CALL_NONE &&
           stack_has_sound_last_step(walk);
}

bool stack_may_start(struct walk *walk, struct rule rule)
{
    if (rule.kind != RULE_NONE)
        return has_no_return_slot(walk, rule);
    if (!walk->site.is_call || !walk->site.frame.module->binary)
        return false;
    /* A trampoline calls the first function, which is never to come back. */
    return site_ask(walk->sites, walk->site, ASK_LEADS_TO_TRAP)->answer;
}
