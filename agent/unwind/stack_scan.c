#include "agent/unwind/stack_scan.h"

#include "agent/unwind/heuristic.h"

#define WORD sizeof(uint64_t)
#define MAX_STEPS 64
#define ENOUGH_STEPS 3 /* where the walk cannot go on, though nothing is wrong with it */
#define FEWEST_STEPS 2 /* where it ends as a fiber's stack would, and as old frames often do */
#define VARIANTS (HAS_LINK_REGISTER ? 32 : 8)
#define STARTER_DISTANCE KIB

enum verdict {
    VERDICT_REFUTED,
    VERDICT_POSSIBLE,
    VERDICT_PROVEN
};

static enum verdict verdict_at_gap(size_t steps)
{
    return steps >= FEWEST_STEPS ? VERDICT_POSSIBLE : VERDICT_REFUTED;
}

/* Walks a copy on from its site. `steps` is the credit that it starts with. */
static enum verdict judge_callers(struct walk walk, size_t steps)
{
    for (; steps < MAX_STEPS; steps++) {
        struct rule rule = site_rule(walk.sites, walk.site);
        struct step step;

        if (rule.kind == RULE_OUTERMOST || site_is_first(walk.sites, walk.site))
            return VERDICT_PROVEN;
        if (rule.kind == RULE_NONE && heuristic_try_instructions(&walk, &step)) {
            walk_take(&walk, &step);
            continue;
        }
        if (rule.kind != RULE_OFFSETS || walk_leads_beyond_copy(&walk, rule))
            return steps >= ENOUGH_STEPS || rule.kind == RULE_SIGNAL ? VERDICT_PROVEN
                                                                     : verdict_at_gap(steps);
        if (walk_try(&walk, rule, &step) != STEP_FOUND)
            return verdict_at_gap(steps);

        enum call_kind call = site_call_kind(walk.sites, step.site);

        if (call == CALL_NONE || call == CALL_FAKED)
            return verdict_at_gap(steps + 1 + (call == CALL_FAKED));
        if (!site_may_lead_to(walk.sites, step.site, walk.site))
            return VERDICT_REFUTED;
        walk_take(&walk, &step);
    }
    return VERDICT_PROVEN;
}

/*
 * The return address leaves one thing open. On x86 it is the frame pointer, which may have been
 * pushed just after; on arm64 it is how much of the frame lies above.
 */
static bool make_variant(const struct walk *walk, uint64_t slot, size_t variant, struct step *step)
{
    uint64_t saved = 0;
    bool is_on_stack =
        frame_state_word(&walk->state, slot - (HAS_LINK_REGISTER ? 1 : variant) * WORD, &saved) &&
        saved > slot && saved - slot < MAX_STACK_SIZE;

    step->sp =
        HAS_LINK_REGISTER ? roundup(slot + WORD, 2 * WORD) + variant * 2 * WORD : slot + WORD;
    step->fp = is_on_stack ? saved : walk->state.registers.values[REGISTER_FP];
    return HAS_LINK_REGISTER || variant == 0 || is_on_stack;
}

static enum verdict judge_slot(const struct walk *walk, uint64_t slot, size_t credit,
                               struct step *best)
{
    enum verdict best_verdict = VERDICT_REFUTED;
    struct step step = *best;

    for (size_t variant = 0; variant < VARIANTS && best_verdict != VERDICT_PROVEN; variant++) {
        struct walk trial = *walk;

        if (!make_variant(walk, slot, variant, &step))
            continue;
        walk_take(&trial, &step);

        enum verdict verdict = judge_callers(trial, credit);

        if (verdict > best_verdict) {
            best_verdict = verdict;
            *best = step;
        }
    }
    return best_verdict;
}

static bool read_return_address(struct walk *walk, uint64_t slot, struct step *step)
{
    if (!frame_state_word(&walk->state, slot, &step->ip))
        return false;
    step->ip = without_signature(step->ip);
    step->site = walk_site_of(walk, step->ip, true);

    enum call_kind call = site_call_kind(walk->sites, step->site);

    return call != CALL_NONE && call != CALL_UNREADABLE && call != CALL_FAKED;
}

bool stack_scan_for_caller(struct walk *walk, size_t distance)
{
    const struct frame_state *state = &walk->state;
    uint64_t sp = roundup(state->registers.values[REGISTER_SP], WORD);
    uint64_t reached = sp - state->stack_start;
    size_t size = reached < state->stack_size ? MIN(state->stack_size - reached, SCAN_DISTANCE) : 0;
    struct step found = {0}, step = {0};
    bool has_passed_frames = false;

    for (size_t depth = 0; depth < size; depth += WORD) {
        if (!read_return_address(walk, sp + depth, &step))
            continue;

        enum call_fit fit = site_call_fit(walk->sites, step.site, walk->site);
        /* What begins a thread calls through a pointer, and lies above every frame that we miss. */
        bool is_starter = site_is_starter(walk->sites, step.site);

        if (fit == FIT_POSSIBLE &&
            (depth >= distance || (is_starter && (has_passed_frames || depth >= STARTER_DISTANCE))))
            continue;
        if (fit == FIT_NONE && has_passed_frames)
            continue;

        enum verdict verdict =
            judge_slot(walk, sp + depth, fit == FIT_SURE ? FEWEST_STEPS : 0, &step);

        if (fit != FIT_NONE && verdict > (found.ip ? VERDICT_POSSIBLE : VERDICT_REFUTED))
            found = step;
        /* With a link register, the return address need not be on the stack at all. */
        if (verdict == VERDICT_PROVEN && (fit != FIT_NONE || HAS_LINK_REGISTER))
            break;
        has_passed_frames |= verdict == VERDICT_PROVEN;
    }
    if (found.ip)
        walk_guess(walk, &found);
    return found.ip;
}
