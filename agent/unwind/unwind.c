#include "agent/unwind/unwind.h"

#include "agent/unwind/heuristic.h"
#include "agent/unwind/signal_frame.h"

#define CACHE_LINE 64
#define PREFETCH_DISTANCE (2 * KIB)

struct unwinder {
    struct rule_cache sites;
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
    bool follows_every_register;    /* rather than only the stack and frame pointers */
    bool has_left_copy;             /* for the chain, so the registers are out of date */
    bool is_at_zero;                /* some coroutines end their stacks with that return address */
    const struct unwind_hook *hook; /* or NULL */
    struct hook_frames out;
    size_t prefetched; /* bytes of the copy */
};

struct unwinder *unwinder_new(void)
{
    return NEW(struct unwinder);
}

void unwinder_free(struct unwinder *unwinder)
{
    free(unwinder);
}

static bool take_registers(struct walk *walk, const struct registers *caller, bool is_return)
{
    struct code_site site = walk_site_of(walk, caller->values[REGISTER_IP], is_return);
    uint64_t lowest = walk->machine.registers.values[REGISTER_SP] + walk->site.is_call;

    /* A signal handler may have a stack of its own. */
    if (frame_is_unmapped(site.frame) || (is_return && caller->values[REGISTER_SP] < lowest))
        return false;
    walk->machine.registers = *caller;
    walk->site = site;
    return true;
}

static bool step_over_signal(struct walk *walk)
{
    struct registers interrupted;

    return signal_frame_read(&walk->machine, &interrupted) &&
           take_registers(walk, &interrupted, false);
}

static bool step_by_row(struct walk *walk)
{
    struct registers caller;
    struct cfi_row row;
    bool is_signal_frame;

    return rule_find_row(walk->site.frame, &row, &is_signal_frame) &&
           cfi_row_apply(&row, &walk->machine, &caller) &&
           take_registers(walk, &caller, !is_signal_frame);
}

static bool step_by_offsets(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;
    struct step step;

    if (rule.base == REGISTER_SP && !machine_knows(&walk->machine, REGISTER_SP))
        return heuristic_step_by_table(walk, rule);
    if (job->follows_every_register && step_by_row(walk))
        return true;

    enum step_result result = walk_try(walk, rule, &step);

    if (result == STEP_FOUND) {
        walk_take(walk, &step);
        return true;
    }
    job->is_at_zero = result == STEP_INVALID && step.ip == 0 && walk->site.is_call;
    /* Assembly sometimes pushes more than its table admits. */
    return result == STEP_INVALID && !job->is_at_zero && heuristic_find_caller(walk, true);
}

static bool step_over_stack_switch(struct walk *walk)
{
    struct step step;

    if (walk_try(walk, RULE_OF_FRAME_RECORD, &step) != STEP_FOUND)
        return false;
    if (HAS_LINK_REGISTER) /* Go then keeps its record just below its frame */
        step.sp = step.fp + sizeof(uint64_t);
    walk_take(walk, &step);
    return true;
}

/* Go's runtime makes it look as if the function that it interrupts had made a call. */
static bool step_over_preemption(struct walk *walk, struct rule rule)
{
    struct step step;

    if (walk_try(walk, rule, &step) != STEP_FOUND)
        return false;
    step.site = walk_site_of(walk, step.ip, false);
    walk_take(walk, &step);
    if (HAS_LINK_REGISTER) { /* which it has pushed, to make room for the return address */
        struct registers *registers = &walk->machine.registers;

        if (machine_word(&walk->machine, step.sp, &registers->values[REGISTER_RETURN]))
            registers->known |= REGISTER_BIT(REGISTER_RETURN);
        registers->values[REGISTER_SP] += 2 * sizeof(uint64_t);
    }
    return !frame_is_unmapped(step.site.frame);
}

static bool step_on_copy(struct unwind_job *job, struct rule rule)
{
    switch (rule.kind) {
    case RULE_OFFSETS:
        return step_by_offsets(job, rule);
    case RULE_ROW:
        return step_by_row(&job->walk) || heuristic_find_caller(&job->walk, true);
    case RULE_SIGNAL:
        return step_over_signal(&job->walk);
    case RULE_STACK_SWITCH:
        return step_over_stack_switch(&job->walk);
    case RULE_PREEMPTION:
        return step_over_preemption(&job->walk, rule);
    default:
        return heuristic_find_caller(&job->walk, false);
    }
}

/* The kernel follows whatever the register holds, so each function must show that it is a link. */
static bool is_in_chain(struct walk *walk, struct rule rule)
{
    /* A new thread may keep the frame pointer of the one that made it. */
    if (rule.kind == RULE_NONE)
        return heuristic_has_frame_record(walk) && !site_is_first(walk->sites, walk->site);
    return site_keeps_frame_pointer(walk->sites, walk->site, rule);
}

static bool step_on_chain(struct unwind_job *job, struct rule rule)
{
    struct walk *walk = &job->walk;
    uint64_t fp = walk->machine.registers.values[REGISTER_FP], unused;

    if (job->chain.next >= job->chain.end || fp != job->chain.fp || !is_in_chain(walk, rule) ||
        (!job->has_left_copy && machine_word(&walk->machine, fp + sizeof(fp), &unused)))
        return false;

    struct code_site site = walk_site_of(walk, without_signature(*job->chain.next++), true);

    if (frame_is_unmapped(site.frame) ||
        (rule.kind == RULE_NONE && (site_call_kind(walk->sites, site) == CALL_NONE ||
                                    !site_may_lead_to(walk->sites, site, walk->site))))
        return false;
    walk->site = site;
    job->has_left_copy = true;
    return true;
}

static bool step(struct unwind_job *job, struct rule rule)
{
    const uint64_t *values = job->walk.machine.registers.values;
    struct chain *chain = &job->chain;
    /* On arm64 a signal's frame has a record too, which holds the interrupted link register. */
    bool is_link =
        HAS_LINK_REGISTER && rule.kind == RULE_SIGNAL && values[REGISTER_FP] == chain->fp;

    if (job->has_left_copy || !step_on_copy(job, rule))
        return step_on_chain(job, rule);
    if (chain->next < chain->end &&
        (is_link || without_signature(*chain->next) == values[REGISTER_IP])) {
        chain->next++;
        chain->fp = values[REGISTER_FP];
    }
    return true;
}

/* The copy is in no cache of ours, and each frame would wait for its own line in turn. */
static void prefetch(struct unwind_job *job)
{
    const struct frame_state *machine = &job->walk.machine;
    uint64_t reached = machine->registers.values[REGISTER_SP] - machine->stack_start;
    size_t end = MIN(reached + PREFETCH_DISTANCE, machine->stack_size);

    for (job->prefetched = MAX(job->prefetched, reached); job->prefetched < end;
         job->prefetched += CACHE_LINE)
        __builtin_prefetch(machine->stack + job->prefetched);
}

static void start(struct unwind_job *job, const struct snapshot *snapshot)
{
    const uint64_t *values = snapshot->registers.values;

    job->walk.machine = (struct frame_state){
        .registers = snapshot->registers,
        .stack = snapshot->stack,
        .stack_start = values[REGISTER_SP],
        .stack_size = snapshot->stack_size,
    };
    job->walk.site = walk_site_of(&job->walk, values[REGISTER_IP], false);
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
    uint64_t sp = job->has_left_copy ? UINT64_MAX : job->walk.machine.registers.values[REGISTER_SP];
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
        if (rule.kind == RULE_OUTERMOST || rule.kind == RULE_FAKE_RETURN)
            return true;
        if (!step(job, rule))
            return job->is_at_zero || site_is_first(walk->sites, site);
    }
    return false;
}

struct unwound unwind_with_hook(struct unwinder *unwinder, struct address_space *space,
                                const struct snapshot *snapshot, const struct unwind_hook *hook,
                                struct frame *frames, size_t capacity)
{
    struct unwind_job job = {.walk = {.sites = &unwinder->sites, .space = space},
                             .hook = hook,
                             .out = {frames, 0, capacity}};
    bool is_complete = walk_stack(&job, snapshot);

    /* Few functions need more than two registers of their callees', so that is a second try. */
    if (!is_complete && job.walk.machine.lacked_register && snapshot->stack_size) {
        job.follows_every_register = true;
        is_complete = walk_stack(&job, snapshot);
    }
    return (struct unwound){job.out.count, is_complete};
}

struct unwound unwind(struct unwinder *unwinder, struct address_space *space,
                      const struct snapshot *snapshot, struct frame *frames, size_t capacity)
{
    return unwind_with_hook(unwinder, space, snapshot, NULL, frames, capacity);
}
