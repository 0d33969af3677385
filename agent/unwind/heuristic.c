#include "agent/unwind/heuristic.h"

#include "agent/unwind/insn_unwind.h"

#define CODE_BEFORE KIB /* of a JIT's, for a loop to jump back to */
#define CODE_AFTER (3 * KIB)

/* Python's trampolines for perf take one word of stack, and most versions set no frame pointer. */
static const struct rule python_trampoline = {RULE_OFFSETS, REGISTER_SP, false, 16, -8, 0};

/* As a rule of offsets, for this one frame. */
static struct rule with_saved_sp(struct frame_state *state, struct rule rule)
{
    uint64_t base, saved;

    if (!frame_state_register(state, rule.base, &base) ||
        !frame_state_word(state, base + rule.cfa_offset, &saved) || saved - base > MAX_STACK_SIZE)
        return (struct rule){.kind = RULE_NONE};
    return (struct rule){RULE_OFFSETS, rule.base,
                         .cfa_offset = (int32_t)(saved - base) + rule.return_offset,
                         .return_offset = -CALL_PUSHES, .fp_offset = rule.fp_offset};
}

static enum call_kind try_rule(struct walk *walk, struct rule rule, struct step *step)
{
    if (rule.kind == RULE_SAVED_SP)
        rule = with_saved_sp(&walk->state, rule);
    if (rule.kind == RULE_NONE || walk_try(walk, rule, step) != STEP_FOUND ||
        !site_may_lead_to(walk->sites, step->site, walk->site))
        return CALL_NONE;
    return site_call_kind(walk->sites, step->site);
}

static bool take_if_sound(struct walk *walk, struct rule rule)
{
    struct step step;

    if (try_rule(walk, rule, &step) == CALL_NONE)
        return false;
    walk_guess(walk, &step);
    return true;
}

bool heuristic_step_by_table(struct walk *walk, struct rule rule)
{
    struct registers *registers = &walk->state.registers;

    /* The value is the least that it can be, and right if the record ended the callee's frame. */
    registers->known |= REGISTER_BIT(REGISTER_SP);
    if (take_if_sound(walk, rule))
        return true;
    if (!site_keeps_frame_pointer(walk->sites, walk->site, rule))
        return false;
    rule.base = REGISTER_FP;
    rule.cfa_offset = -rule.fp_offset;
    return take_if_sound(walk, rule);
}

static bool is_python_trampoline(const struct walk *walk)
{
    const uint64_t *values = walk->state.registers.values;

    return !HAS_LINK_REGISTER && walk->site.frame.module->is_pythons &&
           values[REGISTER_FP] != values[REGISTER_SP];
}

/* A function that sets no frame pointer leaves that of some caller's, which would skip frames. */
static bool try_frame_pointer(struct walk *walk, struct step *step)
{
    const uint64_t *values = walk->state.registers.values;

    if (values[REGISTER_FP] < values[REGISTER_SP] || values[REGISTER_FP] % sizeof(uint64_t))
        return false;

    enum call_kind call = try_rule(walk, RULE_OF_FRAME_RECORD, step);

    return call != CALL_NONE && call != CALL_TO_FRAMED;
}

/* The top of a frame can hold an old return address, so the call must be one that could be ours. */
static bool try_frameless(struct walk *walk, struct step *step)
{
    enum call_kind call = walk->site.is_call ? CALL_NONE : try_rule(walk, RULE_OF_NO_FRAME, step);

    if (call == CALL_INDIRECT || walk->site.frame.module->perf_map)
        return call == CALL_INDIRECT;
    /* A link register is left as it is by the function's own calls, which are mostly direct. */
    return ((call == CALL_DIRECT || call == CALL_FAKED) && !HAS_LINK_REGISTER) ||
           (call == CALL_UNREADABLE && step->site.frame.module->perf_map);
}

static bool is_within_jit(const struct walk *walk, const struct step *step)
{
    return walk->site.frame.module->perf_map && step->site.frame.module->perf_map;
}

/* The cursor stands at `ip`. Memory is read as it is now, so what comes of it needs checking. */
static struct cursor read_generated(struct walk *walk, uint64_t ip, size_t before, uint8_t *bytes,
                                    size_t room)
{
    size_t size = address_space_read(walk->space, ip - before, bytes, room);

    if (size <= before) { /* the mapping begins in between */
        before = MIN(before, (size_t)(ip % (4 * KIB)));
        size = address_space_read(walk->space, ip - before, bytes, room);
    }

    struct cursor code = cursor_over(bytes, size);

    cursor_seek(&code, before);
    return code;
}

static struct rule rule_of_generated(struct walk *walk)
{
    uint8_t room[CODE_BEFORE + CODE_AFTER];
    uint64_t ip = walk->state.registers.values[REGISTER_IP];
    bool is_new;
    struct site_slot *slot = site_find_slot(walk->sites, walk->site, ASK_TRACED_RULE, &is_new);

    if (is_new)
        slot->rule = insn_trace_generated(read_generated(walk, ip, CODE_BEFORE, room, sizeof(room)),
                                          walk->site.is_call);
    return slot->rule;
}

static bool follows_generated_call(struct walk *walk, const struct step *step)
{
    uint8_t room[2 * MAX_INSTRUCTION_SIZE];
    bool is_new;
    struct site_slot *slot = site_find_slot(walk->sites, step->site, ASK_CALL_KIND, &is_new);

    if (is_new)
        slot->answer = insn_follows_call(
            read_generated(walk, step->ip, MAX_INSTRUCTION_SIZE, room, sizeof(room)));
    return slot->answer;
}

/* A JIT that keeps no frame pointer leaves that of some native caller's, or uses it for data. */
static bool take_by_generated_code(struct walk *walk)
{
    struct step step;

    if (!frame_state_knows(&walk->state, REGISTER_SP) ||
        try_rule(walk, rule_of_generated(walk), &step) == CALL_NONE ||
        (is_within_jit(walk, &step) && !follows_generated_call(walk, &step)))
        return false;
    walk_guess(walk, &step);
    return true;
}

static bool may_set_frame_pointer(struct walk *walk)
{
    return !walk->site.frame.module->binary ||
           site_ask(walk->sites, walk->site, ASK_SETS_FP)->answer ||
           site_prologue_rule(walk->sites, walk->site).has_frame_record;
}

static bool take_by_convention(struct walk *walk)
{
    struct step framed, bare;
    bool is_framed = may_set_frame_pointer(walk) && try_frame_pointer(walk, &framed);
    bool stays_in_jit = is_framed && is_within_jit(walk, &framed);

    if (!stays_in_jit && walk->site.frame.module->perf_map && take_by_generated_code(walk))
        return true;
    if (!stays_in_jit && try_frameless(walk, &bare) && !(is_framed && bare.ip == framed.ip)) {
        walk_guess(walk, &bare);
        return true;
    }
    if (!is_framed)
        return false;
    walk_guess(walk, &framed);
    if (HAS_LINK_REGISTER) /* and so the record may lie anywhere in its frame */
        walk->state.registers.known &= ~REGISTER_BIT(REGISTER_SP);
    return true;
}

/*
 * A large function's return can be too far to find, and a call that never returns leads a trace
 * astray. Old return addresses lie inside a frame, so of two answers the larger frame is the
 * likelier.
 */
bool heuristic_try_instructions(struct walk *walk, struct step *step)
{
    bool is_traced = try_rule(walk, site_traced_rule(walk->sites, walk->site), step) != CALL_NONE;
    struct step by_prologue;

    if (is_traced && site_call_fit(walk->sites, step->site, walk->site) == FIT_SURE)
        return true;
    if (try_rule(walk, site_prologue_rule(walk->sites, walk->site), &by_prologue) == CALL_NONE)
        return is_traced;
    if (!is_traced || by_prologue.sp > step->sp ||
        site_call_fit(walk->sites, by_prologue.site, walk->site) == FIT_SURE)
        *step = by_prologue;
    return true;
}

bool heuristic_find_caller(struct walk *walk, bool has_table)
{
    struct step step;

    if (!frame_state_knows(&walk->state, REGISTER_SP) || has_table) {
        struct rule traced = site_traced_rule(walk->sites, walk->site);

        if (frame_state_knows(&walk->state, REGISTER_SP) ? take_if_sound(walk, traced)
                                                         : heuristic_step_by_table(walk, traced))
            return true;
    } else if (heuristic_try_instructions(walk, &step)) {
        walk_guess(walk, &step);
        return true;
    }
    if (is_python_trampoline(walk) && take_if_sound(walk, python_trampoline))
        return true;
    return !has_table && take_by_convention(walk);
}

bool heuristic_has_frame_record(struct walk *walk)
{
    struct rule traced = site_traced_rule(walk->sites, walk->site);

    return traced.kind == RULE_NONE ? !is_python_trampoline(walk)
                                    : site_keeps_frame_pointer(walk->sites, walk->site, traced);
}
