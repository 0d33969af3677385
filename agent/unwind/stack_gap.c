#include "agent/unwind/stack_gap.h"

#define MAX_READS 16
#define SAVED_SIZE 256 /* the registers that a function saves lie this near its return address */

/* Where the rule will look, or 0. */
static uint64_t place_needed(const struct frame_state *state, struct rule rule)
{
    if (rule.kind == RULE_ROW && rule.has_frame_record)
        return state->registers.values[REGISTER_FP];
    if (rule.kind != RULE_OFFSETS || !frame_state_knows(state, rule.base))
        return 0;
    return state->registers.values[rule.base] + rule.cfa_offset + rule.return_offset;
}

/* No window reaches into the outer end, so what is found there is of the sample's own moment. */
static bool read_window(struct stack_gap *gap, struct walk *walk, uint64_t place)
{
    struct frame_state *state = &walk->state;

    if (place < state->registers.values[REGISTER_SP] || place - SAVED_SIZE >= state->side.start)
        return false;
    state->stack = gap->window;
    state->stack_start = place - SAVED_SIZE;
    state->stack_size =
        address_space_read(walk->space, state->stack_start, gap->window,
                           MIN(sizeof(gap->window), state->side.start - state->stack_start));
    return true;
}

static bool take_step(struct walk *walk, struct rule rule)
{
    struct step step;

    if (rule.kind == RULE_ROW)
        return walk_step_by_row(walk);
    if (rule.kind != RULE_OFFSETS || walk_try(walk, rule, &step) != STEP_FOUND)
        return false;
    walk_take(walk, &step);
    return true;
}

bool stack_gap_cross(struct stack_gap *gap, struct walk *walk)
{
    struct walk trial = *walk;
    const struct frame_state *state = &trial.state;
    const uint64_t *sp = &state->registers.values[REGISTER_SP];

    if (!state->side.size || walk->goroutine.ip || state->side.start - *sp > MAX_STACK_SIZE)
        return false;
    gap->count = 0;
    for (size_t reads = 0; gap->count < MAX_GAP_FRAMES; gap->count++) {
        struct rule rule = site_rule(trial.sites, trial.site);
        uint64_t place = place_needed(state, rule);

        if (!frame_state_has_in_copy(state, place + sizeof(place)) &&
            place - SAVED_SIZE < state->side.start &&
            (reads++ == MAX_READS || !read_window(gap, &trial, place)))
            return false;
        if (!take_step(&trial, rule) || site_call_kind(trial.sites, trial.site) == CALL_NONE ||
            !site_may_lead_to(trial.sites, trial.site, trial.callee))
            return false;
        if (frame_state_has_at_side(state, place)) {
            *walk = trial;
            walk->has_guessed = true;
            return true;
        }
        gap->frames[gap->count] = trial.site.frame;
        gap->stack_pointers[gap->count] = *sp;
    }
    return false;
}
