#include "agent/unwind/unwind.h"

#include "agent/symbols/module_parts.h"
#include "agent/unwind/rule.h"
#include "agent/unwind/signal_frame.h"

#define CACHE_BITS 13

/* Keyed by module rather than process, so that all share libc's and dlopen() flushes nothing. */
struct cached_rule {
    uint64_t address;
    uint32_t serial;
    struct rule rule;
};

struct unwinder {
    struct cached_rule rules[1 << CACHE_BITS];
};

struct walk {
    struct unwinder *unwinder;
    struct address_space *space;
    struct machine machine;
    bool is_interrupted;         /* the IP is of an instruction yet to run, not a return address */
    bool follows_every_register; /* rather than only the stack and frame pointers */
};

struct unwinder *unwinder_new(void)
{
    return NEW(struct unwinder);
}

void unwinder_free(struct unwinder *unwinder)
{
    free(unwinder);
}

static const struct rule *cached_rule_for(struct unwinder *unwinder, struct frame frame)
{
    uint32_t serial = frame.module->serial;
    uint64_t hash = (frame.address ^ (uint64_t)serial << 32) * UINT64_C(0x9e3779b97f4a7c15);
    struct cached_rule *slot = &unwinder->rules[hash >> (64 - CACHE_BITS)];

    if (slot->address != frame.address || slot->serial != serial)
        *slot = (struct cached_rule){frame.address, serial, rule_for(frame)};
    return &slot->rule;
}

static bool step_by_offsets(struct machine *machine, const struct rule *rule)
{
    uint64_t *values = machine->registers.values, cfa, ip;

    if (!machine_register(machine, rule->base, &cfa))
        return false;
    cfa += rule->cfa_offset;
    if (rule->return_offset ? !machine_word(machine, cfa + rule->return_offset, &ip)
                            : !machine_register(machine, REGISTER_RETURN, &ip))
        return false;
    if (rule->fp_offset)
        machine_word(machine, cfa + rule->fp_offset, &values[REGISTER_FP]);
    values[REGISTER_IP] = without_signature(ip);
    values[REGISTER_SP] = cfa;
    machine->registers.known =
        REGISTER_BIT(REGISTER_IP) | REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_FP);
    return true;
}

static bool step(struct walk *walk, struct frame frame, const struct rule *rule)
{
    static const struct rule frame_pointer = {RULE_OFFSETS, REGISTER_FP, true, 16, -8, -16};
    struct machine *machine = &walk->machine;
    uint64_t sp = machine->registers.values[REGISTER_SP];
    bool was_interrupted = walk->is_interrupted, is_done;
    struct registers caller;
    struct row row;

    walk->is_interrupted = rule->kind == RULE_SIGNAL;
    if (rule->kind == RULE_SIGNAL) {
        if ((is_done = signal_frame_read(machine, &caller)))
            machine->registers = caller;
    } else if ((rule->kind == RULE_ROW || walk->follows_every_register) &&
               rule_find_row(frame, &row, &walk->is_interrupted)) {
        if ((is_done = row_apply(&row, machine, &caller)))
            machine->registers = caller;
    } else {
        is_done = step_by_offsets(machine, rule->kind == RULE_OFFSETS ? rule : &frame_pointer);
    }
    return is_done && (walk->is_interrupted ||
                       machine->registers.values[REGISTER_SP] >= sp + !was_interrupted);
}

static struct unwound walk_stack(struct walk *walk, const struct snapshot *snapshot,
                                 struct frame *frames, size_t capacity)
{
    size_t count = 0;

    walk->machine =
        (struct machine){snapshot->registers, snapshot->stack,
                         snapshot->registers.values[REGISTER_SP], snapshot->stack_size, false};
    walk->is_interrupted = true;
    while (count < capacity) {
        struct frame frame = address_space_find(
            walk->space, walk->machine.registers.values[REGISTER_IP] - !walk->is_interrupted);

        if (count > 0 && frame.module->kind == VIRTPROF__MODULE_KIND__MODULE_KIND_UNKNOWN)
            break;
        frames[count++] = frame;

        const struct rule *rule = cached_rule_for(walk->unwinder, frame);

        if (rule->kind == RULE_OUTERMOST)
            return (struct unwound){count, true};
        if (snapshot->is_32_bit || !step(walk, frame, rule))
            break;
    }
    return (struct unwound){count, false};
}

struct unwound unwind(struct unwinder *unwinder, struct address_space *space,
                      const struct snapshot *snapshot, struct frame *frames, size_t capacity)
{
    struct walk walk = {.unwinder = unwinder, .space = space};
    struct unwound unwound = walk_stack(&walk, snapshot, frames, capacity);

    if (unwound.is_whole || !walk.machine.lacked_register)
        return unwound;
    walk.follows_every_register = true;
    return walk_stack(&walk, snapshot, frames, capacity);
}
