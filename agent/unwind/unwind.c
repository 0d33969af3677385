#include "agent/unwind/unwind.h"

#include "agent/unwind/go_stacks.h"
#include "agent/unwind/heuristic.h"
#include "agent/unwind/stack_gap.h"
#include "agent/unwind/stack_scan.h"
#include "agent/unwind/stack_start.h"

#define CACHE_LINE 64
#define PREFETCH_DISTANCE (2 * KIB)
#define TRAMPOLINE_FRAME_SIZE 256 /* beyond which another stack may begin */

struct unwinder {
    struct rule_cache sites;
    struct stack_gap *gap; /* NULL unless it may read stacks */
};

/*
 * Our place in the kernel's walk of the frame pointers, which reaches beyond the copy: `next` is
 * the return address in the frame record at `fp`.
 */
struct chain {
    const uint64_t *next, *end;
    uint64_t fp;
};

struct unwind_job {
    struct walk walk;
    struct chain chain;
    struct stack_gap *gap;       /* or NULL */
    bool follows_every_register; /* rather than only the stack and frame pointers */
    bool has_left_copy;          /* for the chain, so the registers are out of date */
    bool has_left_goroutine;     /* Go's scheduler has, which may be running it elsewhere by now */
    bool has_marked_guess;
    bool prefers_gap;               /* to the chain */
    const struct unwind_hook *hook; /* or NULL */
    struct hook_frames out;
    size_t prefetched; /* bytes of the copy */
};

enum progress {
    PROGRESS_STEPPED,
    PROGRESS_AT_START,
    PROGRESS_STUCK
};

struct unwinder *unwinder_new(void)
{
    return NEW(struct unwinder);
}

void unwinder_free(struct unwinder *unwinder)
{
    if (unwinder)
        free(unwinder->gap);
    free(unwinder);
}

void unwinder_allow_reading_stacks(struct unwinder *unwinder)
{
    unwinder->gap = unwinder->gap ?: NEW(struct stack_gap);
}

static bool step_by_offsets(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;
    struct step step;

    if (rule.base == REGISTER_SP && !frame_state_knows(&walk->state, REGISTER_SP))
        return heuristic_step_by_table(walk, rule);
    if (job->follows_every_register && walk_step_by_row(walk))
        return true;
    if (walk_try(walk, rule, &step) != STEP_FOUND)
        return false;
    walk_take(walk, &step);
    return true;
}

static bool step_by_rule(struct unwind_job *job, struct rule rule)
{
    switch (rule.kind) {
    case RULE_OFFSETS:
    case RULE_GO_STAND_IN:
    case RULE_GO_SCHEDULER:
        return step_by_offsets(job, rule);
    case RULE_ROW:
        return walk_step_by_row(&job->walk);
    case RULE_SIGNAL:
        return walk_step_over_signal(&job->walk);
    case RULE_GO_CALLBACK:
        return go_step_over_callback(&job->walk, rule);
    case RULE_PREEMPTION:
        return go_step_over_preemption(&job->walk, rule);
    default:
        return go_rule_switches_stacks(rule) && go_step_over_switch(&job->walk, rule);
    }
}

/* The kernel follows whatever the register holds, so each function must show that it is a link. */
static bool is_in_chain(struct walk *walk, struct rule rule)
{
    /* A new thread may keep the frame pointer of the one that made it. */
    if (rule.kind == RULE_NONE)
        return heuristic_has_frame_record(walk) && !site_is_first(walk->sites, walk->site);
    return go_rule_switches_stacks(rule) || site_keeps_frame_pointer(walk->sites, walk->site, rule);
}

static bool step_on_chain(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;
    uint64_t fp = walk->state.registers.values[REGISTER_FP], unused;

    if (job->chain.next >= job->chain.end || fp != job->chain.fp || !is_in_chain(walk, rule) ||
        (!job->has_left_copy && frame_state_word(&walk->state, fp + sizeof(fp), &unused)))
        return false;

    struct code_site site = walk_site_of(walk, without_signature(*job->chain.next++), true);

    if (frame_is_unmapped(site.frame) ||
        (rule.kind == RULE_NONE && (site_call_kind(walk->sites, site) == CALL_NONE ||
                                    !site_may_lead_to(walk->sites, site, walk->site))))
        return false;
    walk->callee = walk->site;
    walk->site = site;
    walk->has_guessed |= rule.kind == RULE_NONE;
    job->has_left_copy = true;
    return true;
}

static enum progress keep_up_with_chain(struct unwind_job *job, bool is_link)
{
    const uint64_t *values = job->walk.state.registers.values;
    struct chain *chain = &job->chain;

    if (chain->next < chain->end &&
        (is_link || (without_signature(*chain->next) == values[REGISTER_IP] &&
                     values[REGISTER_FP] != chain->fp))) {
        chain->next++;
        chain->fp = values[REGISTER_FP];
    }
    return PROGRESS_STEPPED;
}

static uint64_t stack_pointer_of(const struct unwind_job *job)
{
    return job->has_left_copy ? UINT64_MAX : job->walk.state.registers.values[REGISTER_SP];
}

static void add_frame(struct unwind_job *job, struct frame frame, uint64_t sp)
{
    if (job->out.count == job->out.capacity)
        return;
    if (job->hook)
        job->hook->stack_pointers[job->out.count] = sp;
    job->out.frames[job->out.count++] = frame;
}

static void mark_guess(struct unwind_job *job)
{
    if (!job->walk.has_guessed || job->has_marked_guess)
        return;
    job->has_marked_guess = true;
    add_frame(job, frame_of_guess(job->walk.site.frame.module->cache), stack_pointer_of(job));
}

/* Without a copy of the goroutine's stack, only the frame pointer may still lead there. */
static enum progress step_to_goroutine(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;
    struct frame skipped;

    if (!job->has_left_copy && go_step_by_frame_pointer(walk))
        keep_up_with_chain(job, false);
    else if (!step_on_chain(job, rule))
        return PROGRESS_STUCK;
    if (rule.has_frame_record)
        return PROGRESS_STEPPED;
    walk->has_guessed = true;
    mark_guess(job);
    if (go_find_skipped_caller(walk, &skipped))
        add_frame(job, skipped, stack_pointer_of(job));
    return PROGRESS_STEPPED;
}

/* Whether the caller could be in the copy, although the rule does not lead to it. */
static bool is_worth_guessing(const struct unwind_job *job, struct rule rule)
{
    if (job->has_left_copy ||
        (rule.kind != RULE_OFFSETS && rule.kind != RULE_ROW && rule.kind != RULE_NONE))
        return false;
    if (rule.kind == RULE_OFFSETS)
        return !walk_leads_beyond_copy(&job->walk, rule);
    return !rule.has_frame_record || !walk_leads_beyond_copy(&job->walk, RULE_OF_FRAME_RECORD);
}

static bool awaits_second_try(const struct unwind_job *job)
{
    return job->walk.state.lacked_register && !job->follows_every_register &&
           job->walk.state.stack_size;
}

static bool is_worth_scanning(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;

    if (!is_worth_guessing(job, rule) || awaits_second_try(job))
        return false;
    if (rule.kind != RULE_NONE)
        return true;
    rule = site_traced_rule(walk->sites, walk->site);
    return !walk_leads_beyond_copy(walk, rule.kind == RULE_OFFSETS ? rule : RULE_OF_FRAME_RECORD);
}

static bool step_over_gap(struct unwind_job *job, struct rule rule)
{
    if (!job->gap || job->has_left_copy || is_worth_guessing(job, rule) ||
        !stack_gap_cross(job->gap, &job->walk))
        return false;
    mark_guess(job);
    for (size_t i = 0; i < job->gap->count; i++)
        add_frame(job, job->gap->frames[i], job->gap->stack_pointers[i]);
    return true;
}

/* The mark goes before the outermost frame, since it stands between two. */
static enum progress guess_at_start(struct unwind_job *job)
{
    struct frame *frames = job->out.frames;
    size_t count = job->out.count;

    job->walk.has_guessed = count > 1;
    mark_guess(job);
    if (job->out.count > count) {
        struct frame mark = frames[count];

        frames[count] = frames[count - 1];
        frames[count - 1] = mark;
    }
    return PROGRESS_AT_START;
}

/* From the surest way to the least sure. */
static enum progress step_without_rule(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;

    if (awaits_second_try(job))
        return PROGRESS_STUCK;
    if (go_rule_switches_stacks(rule))
        return step_to_goroutine(job, rule);
    if (!job->has_left_copy && stack_surely_starts(walk, rule))
        return PROGRESS_AT_START;
    if (is_worth_guessing(job, rule) && heuristic_find_caller(walk, rule.kind != RULE_NONE))
        return keep_up_with_chain(job, false);
    if ((job->prefers_gap && step_over_gap(job, rule)) || step_on_chain(job, rule))
        return PROGRESS_STEPPED;
    if (site_is_first(walk->sites, walk->site))
        return PROGRESS_AT_START;
    if (!job->prefers_gap && step_over_gap(job, rule))
        return PROGRESS_STEPPED;

    bool may_start = !job->has_left_copy && stack_may_start(walk, rule);

    if (is_worth_scanning(job, rule) &&
        stack_scan_for_caller(walk, may_start ? TRAMPOLINE_FRAME_SIZE : SCAN_DISTANCE))
        return keep_up_with_chain(job, false);
    return may_start ? guess_at_start(job) : PROGRESS_STUCK;
}

static enum progress step(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;
    /* On arm64 a signal's frame has a record too, which holds the interrupted link register. */
    bool is_link = HAS_LINK_REGISTER && rule.kind == RULE_SIGNAL &&
                   walk->state.registers.values[REGISTER_FP] == job->chain.fp;

    job->has_left_goroutine |= rule.kind == RULE_GO_SCHEDULER;
    if (rule.kind == RULE_OUTERMOST || (rule.kind == RULE_STACK_GROWTH && job->has_left_goroutine))
        return PROGRESS_AT_START;
    /* A wrong table, too, can lead to a pointer to a function. */
    if (rule.kind == RULE_FAKE_RETURN)
        return walk->has_guessed || stack_has_sound_last_step(walk) ? PROGRESS_AT_START
                                                                    : PROGRESS_STUCK;
    if (!job->has_left_copy && step_by_rule(job, rule))
        return keep_up_with_chain(job, is_link);
    return step_without_rule(job, rule);
}

/* The copy is in no cache of ours, and each frame would wait for its own line in turn. */
static void prefetch(struct unwind_job *job)
{
    const struct frame_state *state = &job->walk.state;
    uint64_t reached = state->registers.values[REGISTER_SP] - state->stack_start;
    size_t end = MIN(reached + PREFETCH_DISTANCE, state->stack_size);

    for (job->prefetched = MAX(job->prefetched, reached); job->prefetched < end;
         job->prefetched += CACHE_LINE)
        __builtin_prefetch(state->stack + job->prefetched);
}

static void start(struct unwind_job *job, const struct snapshot *snapshot)
{
    const uint64_t *values = snapshot->registers.values;

    walk_start(&job->walk, snapshot);
    job->has_marked_guess = job->has_left_goroutine = false;
    if (snapshot->chain_length > 0)
        job->chain = (struct chain){snapshot->chain + 1, snapshot->chain + snapshot->chain_length,
                                    values[REGISTER_FP]};
    job->has_left_copy = snapshot->is_32_bit;
    job->out.count = 0;
}

static enum hook_result offer_to_hook(struct unwind_job *job, struct rule rule)
{
    const struct unwind_hook *hook = job->hook;
    const struct module *module = job->walk.site.frame.module;
    uint64_t sp = stack_pointer_of(job);
    size_t first = job->out.count;

    hook->stack_pointers[first] = sp;
    if (job->has_left_copy || (module->binary && (!module->runtime || rule.kind != RULE_NONE)))
        return HOOK_PASSES;

    enum hook_result result = hook->step(hook->context, &job->walk, &job->out);

    while (first < job->out.count)
        hook->stack_pointers[first++] = sp;
    return result;
}

/* Returns whether the stack is complete. */
static bool walk_stack(struct unwind_job *job, const struct snapshot *snapshot)
{
    struct walk *walk = &job->walk;

    for (start(job, snapshot); job->out.count < job->out.capacity;) {
        walk_follow_stack_pointer(walk);
        prefetch(job);

        struct code_site site = walk->site;
        struct rule rule = site_rule(walk->sites, site);
        enum hook_result hooked = job->hook ? offer_to_hook(job, rule) : HOOK_PASSES;

        if (hooked == HOOK_ENDS)
            return false;
        if (hooked == HOOK_STEPS)
            continue;
        /* With no call before it, the return address itself is what lies in the function. */
        site.frame.address +=
            site.is_call && (rule.kind == RULE_SIGNAL || rule.kind == RULE_FAKE_RETURN);
        job->out.frames[job->out.count++] = site.frame;

        enum progress progress = step(job, rule);

        if (progress != PROGRESS_STEPPED)
            return progress == PROGRESS_AT_START;
        mark_guess(job);
    }
    return false;
}

struct unwound unwind_with_hook(struct unwinder *unwinder, struct address_space *space,
                                const struct snapshot *snapshot, const struct unwind_hook *hook,
                                struct frame *frames, size_t capacity)
{
    struct unwind_job job = {.walk = {.sites = &unwinder->sites, .space = space},
                             .gap = unwinder->gap,
                             .hook = hook,
                             .out = {frames, 0, capacity}};
    bool is_complete = walk_stack(&job, snapshot);

    /* Few functions need more than two registers of their callees', so that is a second try. */
    if (!is_complete && awaits_second_try(&job)) {
        job.follows_every_register = true;
        is_complete = walk_stack(&job, snapshot);
    }
    /* The chain is surer, but ends at the first function that keeps no frame pointer. */
    if (!is_complete && job.has_left_copy && job.gap && job.walk.state.side.size) {
        job.prefers_gap = true;
        is_complete = walk_stack(&job, snapshot);
    }
    return (struct unwound){job.out.count, is_complete};
}

struct unwound unwind(struct unwinder *unwinder, struct address_space *space,
                      const struct snapshot *snapshot, struct frame *frames, size_t capacity)
{
    return unwind_with_hook(unwinder, space, snapshot, NULL, frames, capacity);
}
