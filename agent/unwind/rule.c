#include "agent/unwind/rule.h"

#include "agent/elf/plt.h"
#include "agent/symbols/module_internal.h"
#include "agent/unwind/insn_unwind.h"
#include "agent/unwind/signal_frame.h"
#include "common/text.h"

#include <dwarf.h>

#if defined(__x86_64__)

static bool has_frame_record(const struct rule *rule)
{
    return rule->base == REGISTER_FP && rule->fp_offset == -rule->cfa_offset &&
           rule->return_offset == rule->fp_offset + 8;
}

static struct rule go_offsets(int32_t frame_size)
{
    return (struct rule){RULE_OFFSETS,
                         REGISTER_SP,
                         .has_frame_record = frame_size > 0,
                         .cfa_offset = frame_size + 8,
                         .return_offset = -8,
                         .fp_offset = frame_size > 0 ? -16 : 0};
}

#else

/* GCC's tables count from the stack pointer even where there is a frame pointer. */
static bool has_frame_record(const struct rule *rule)
{
    return rule->fp_offset && rule->return_offset == rule->fp_offset + 8;
}

static struct rule go_offsets(int32_t frame_size)
{
    return (struct rule){RULE_OFFSETS,
                         REGISTER_SP,
                         .has_frame_record = frame_size > 0,
                         .cfa_offset = frame_size,
                         .return_offset = -frame_size,
                         .fp_offset = frame_size > 0 ? -frame_size - 8 : 0};
}

#endif

/* Some of these only repeat what the table has said since 1.17. */
static const struct {
    const char *name;
    enum rule_kind kind;
} go_functions[] = {
    {"runtime.asmcgocall", RULE_SYSTEM_STACK},
    {"runtime.asyncPreempt", RULE_PREEMPTION},
    {"runtime.cgocallback", RULE_GO_CALLBACK},
    {"runtime.goexit", RULE_OUTERMOST},
    {"runtime.gopreempt_m", RULE_GO_SCHEDULER},
    {"runtime.goschedImpl", RULE_GO_SCHEDULER},
    {"runtime.mcall", RULE_OUTERMOST}, /* the goroutine may already be running elsewhere */
    {"runtime.morestack", RULE_STACK_GROWTH},
    {"runtime.mstart", RULE_OUTERMOST},
    {"runtime.nanotime1", RULE_STACK_SWITCH},
    {"runtime.preemptPark", RULE_GO_SCHEDULER},
    {"runtime.rt0_go", RULE_OUTERMOST},
    {"runtime.sigtramp", RULE_OFFSETS}, /* Go itself stops here, having other means to go on */
    {"runtime.systemstack", RULE_SYSTEM_STACK},
    {"runtime.systemstack_switch", RULE_GO_STAND_IN},
    {"runtime.walltime1", RULE_STACK_SWITCH},
};

static struct rule rule_of_go(const struct go_function *function)
{
    if (function->frame_size < 0 || function->frame_size > INT32_MAX / 2)
        return (struct rule){.kind = function->is_outermost ? RULE_OUTERMOST : RULE_NONE};

    struct rule rule = go_offsets((int32_t)function->frame_size);

    if (function->is_outermost || function->switches_stacks)
        rule.kind = function->is_outermost ? RULE_OUTERMOST : RULE_STACK_SWITCH;
    TABLE_EACH (known, go_functions)
        if (text_equal(function->name, known->name))
            rule.kind = known->kind;
    return rule;
}

/* Only GNU's linkers write a table for their stubs, and that is wrong for some kinds of stub. */
static struct rule rule_of_stub(struct elf_file *file, uint64_t address)
{
    struct plt_stub stub;
    int32_t growth = plt_find_stub(file, address, &stub)
                         ? insn_stack_growth(file, (struct range){stub.start, address})
                         : -1;
    struct rule rule = RULE_OF_NO_FRAME;

    rule.cfa_offset += growth + stub.pushed;
    return growth < 0 ? (struct rule){.kind = RULE_NONE} : rule;
}

static bool reduce_location(const struct location *location, int32_t *offset)
{
    *offset = location->kind == AT_OFFSET ? location->offset : 0;
    return *offset < 0 ? *offset > INT32_MIN : location->kind == UNCHANGED;
}

/* GCC builds an ordinary frame record on a realigned stack, with a copy of the return address. */
static bool is_realigned(const struct cfi_row *row)
{
    const struct location *fp = &row->registers[REGISTER_FP];

    return fp->kind == AT_EXPRESSION && fp->expression_size == 2 &&
           fp->expression[0] == DW_OP_breg6 && fp->expression[1] == 0;
}

static struct rule rule_of_row(const struct cfi_row *row, bool is_signal_frame)
{
    struct rule rule = {RULE_OFFSETS, row->cfa.base, .cfa_offset = row->cfa.offset};

    if (row->registers[row->return_register].kind == UNDEFINED)
        return (struct rule){.kind = RULE_OUTERMOST};
    if (is_signal_frame || row->cfa.kind != IN_REGISTER || row->cfa.offset < 0 ||
        row->return_register != REGISTER_RETURN || row->registers[REGISTER_SP].kind != UNCHANGED ||
        !reduce_location(&row->registers[REGISTER_RETURN], &rule.return_offset) ||
        !reduce_location(&row->registers[REGISTER_FP], &rule.fp_offset))
        return (struct rule){RULE_ROW, .has_frame_record = is_realigned(row)};
    rule.has_frame_record = has_frame_record(&rule);
    return rule;
}

bool rule_find_row(struct frame frame, struct cfi_row *row, bool *is_signal_frame)
{
    struct frame_entry entry;

    if (frame.module->binary ? !binary_find_frame_entry(frame.module->binary, frame.address, &entry)
                             : !frame.module->jitdumps[0] || !jit_frame_find_entry(frame, &entry))
        return false;
    *is_signal_frame = entry.is_signal_frame;
    return cfi_row_find(&entry, frame.address, row);
}

/* As makecontext() does, so that a coroutine returns into the code that ends it. */
static bool is_fake_return(struct binary *binary, uint64_t return_address)
{
    struct frame_entry entry;

    return binary_find_frame_entry(binary, return_address, &entry) &&
           entry.code.start == return_address &&
           insn_call_before(binary_elf(binary), return_address).flow != FLOW_CALL;
}

struct rule rule_for(struct frame frame, bool is_call)
{
    struct binary *binary = frame.module->binary;
    struct elf_file *file = binary ? binary_elf(binary) : NULL;
    struct go_function function;
    struct frame_entry entry;
    struct cfi_row row;

    if (frame.module->jitdumps[0] && rule_find_row(frame, &row, &entry.is_signal_frame))
        return rule_of_row(&row, entry.is_signal_frame);
    if (!file || !elf_file_is_native(file))
        return (struct rule){.kind = RULE_NONE};
    if (binary_find_go_function(binary, frame.address, &function))
        return signal_frame_is_at(file, frame.address) ? (struct rule){.kind = RULE_SIGNAL}
                                                       : rule_of_go(&function);

    struct rule of_stub = rule_of_stub(file, frame.address);

    if (of_stub.kind != RULE_NONE && !is_call)
        return of_stub;

    bool has_entry = binary_find_frame_entry(binary, frame.address, &entry);

    if ((!has_entry || entry.is_signal_frame) && signal_frame_is_at(file, frame.address))
        return (struct rule){.kind = RULE_SIGNAL};
    if (is_call && (!has_entry || entry.code.end == frame.address + 1) &&
        is_fake_return(binary, frame.address + 1))
        return (struct rule){.kind = RULE_FAKE_RETURN};
    if (!has_entry || !cfi_row_find(&entry, frame.address, &row))
        return (struct rule){.kind = RULE_NONE};
    return rule_of_row(&row, entry.is_signal_frame);
}
