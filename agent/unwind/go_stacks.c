#include "agent/unwind/go_stacks.h"

static bool step_over_stand_in(struct walk *walk)
{
    struct rule rule = site_rule(walk->sites, walk->site);
    struct step step;

    if (rule.kind != RULE_GO_STAND_IN || walk_try(walk, rule, &step) != STEP_FOUND)
        return false;
    walk_take(walk, &step);
    return true;
}

/* The goroutine's saved registers stand in the function that needs more stack, or in a stand-in. */
static bool enter_goroutine(struct walk *walk, struct rule rule)
{
    const struct goroutine_registers *saved = &walk->goroutine;
    uint64_t fp = walk->state.registers.values[REGISTER_FP];
    struct walk there = *walk;
    struct step step = {walk_site_of(walk, saved->ip, false), saved->ip, saved->sp, saved->fp};

    /* Called on the thread's own stack, it has stayed there. */
    if (rule.kind == RULE_SYSTEM_STACK && frame_state_has_in_copy(&walk->state, fp) &&
        !frame_state_has_at_side(&walk->state, fp))
        return false;
    if (step.site.frame.module != walk->site.frame.module ||
        !frame_state_has_at_side(&walk->state, saved->sp))
        return false;
    walk_take(&there, &step);
    if (HAS_LINK_REGISTER) {
        there.state.registers.values[REGISTER_RETURN] = saved->link;
        there.state.registers.known |= REGISTER_BIT(REGISTER_RETURN);
    }
    if (rule.kind == RULE_SYSTEM_STACK && !step_over_stand_in(&there))
        return false;
    *walk = there;
    return true;
}

bool go_step_over_switch(struct walk *walk, struct rule rule)
{
    struct step step;

    if (rule.kind != RULE_STACK_SWITCH && walk->goroutine.ip && enter_goroutine(walk, rule))
        return true;
    /* It may have been interrupted before it changed stacks, or after it had come back. */
    if (walk->site.is_call || walk_try(walk, rule, &step) != STEP_FOUND ||
        site_call_fit(walk->sites, step.site, walk->site) != FIT_SURE)
        return false;
    walk_take(walk, &step);
    return true;
}

bool go_step_by_frame_pointer(struct walk *walk)
{
    struct step step;

    if (walk_try(walk, RULE_OF_FRAME_RECORD, &step) != STEP_FOUND)
        return false;
    if (HAS_LINK_REGISTER) /* Go then keeps its record just below its frame */
        step.sp = step.fp + sizeof(uint64_t);
    walk_take(walk, &step);
    return true;
}

bool go_find_skipped_caller(struct walk *walk, struct frame *skipped)
{
    *skipped = walk->site.frame;
    skipped->address =
        skipped->module->binary ? site_ask(walk->sites, walk->site, ASK_CALL_TARGET)->target : 0;
    return skipped->address;
}

/* It builds a frame on the goroutine's stack too. The frames of C are on the other, and are lost.
 */
bool go_step_over_callback(struct walk *walk, struct rule rule)
{
    struct step step;

    if (walk_try(walk, rule, &step) != STEP_FOUND)
        return false;
    walk_take(walk, &step);
    walk->site = walk_site_of(walk, step.ip, false);
    if (step_over_stand_in(walk))
        walk->has_guessed = true;
    else
        walk->site = step.site;
    return true;
}

/* Go's runtime makes it look as if the function that it interrupts had made a call. */
bool go_step_over_preemption(struct walk *walk, struct rule rule)
{
    struct step step;

    if (walk_try(walk, rule, &step) != STEP_FOUND)
        return false;
    step.site = walk_site_of(walk, step.ip, false);
    walk_take(walk, &step);
    if (HAS_LINK_REGISTER) { /* which it has pushed, to make room for the return address */
        struct registers *registers = &walk->state.registers;

        if (frame_state_word(&walk->state, step.sp, &registers->values[REGISTER_RETURN]))
            registers->known |= REGISTER_BIT(REGISTER_RETURN);
        registers->values[REGISTER_SP] += 2 * sizeof(uint64_t);
    }
    return !frame_is_unmapped(step.site.frame);
}
