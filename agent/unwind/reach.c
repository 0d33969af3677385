#include "agent/unwind/reach.h"

#include "agent/elf/instruction.h"
#include "agent/elf/plt.h"
#include "agent/symbols/module_internal.h"
#include "agent/unwind/rule.h"

#define MAX_RUNS 128
#define MAX_INSTRUCTIONS 4096

struct reach_trace {
    struct module *module;
    struct elf_file *file;
    struct range runs[MAX_RUNS]; /* of code; those that are yet to be read are empty */
    size_t count, budget;
    uint8_t exits;
};

static void add_run(struct reach_trace *trace, uint64_t address)
{
    for (size_t i = 0; i < trace->count; i++)
        if (trace->runs[i].start == address || range_holds(trace->runs[i], address))
            return;
    if (trace->count < MAX_RUNS)
        trace->runs[trace->count++] = (struct range){address, address};
    else
        trace->exits |= REACHES_ANYWHERE;
}

static struct instruction read_instruction(struct reach_trace *trace, uint64_t address)
{
    struct instruction instruction = {.flow = FLOW_STOP};

    if (trace->budget == 0) {
        trace->exits |= REACHES_ANYWHERE;
        return instruction;
    }
    trace->budget--;
    instruction =
        instruction_decode(elf_file_code(trace->file, address, MAX_INSTRUCTION_SIZE), address);
    if (instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH)
        add_run(trace, instruction.target);
    if (instruction.flow == FLOW_TAIL_CALL)
        trace->exits |= REACHES_OTHER_FILE;
    return instruction;
}

/* Its table tells a switch, which keeps the frame, from a tail call through a pointer. */
static void read_function(struct reach_trace *trace, struct range code)
{
    struct instruction last = {.flow = FLOW_STOP};

    for (uint64_t at = code.start; at < code.end && !(trace->exits & REACHES_ANYWHERE);
         at += MAX(last.size, (size_t)1)) {
        last = read_instruction(trace, at);
        if (last.flow != FLOW_COMPUTED)
            continue;

        struct rule rule = rule_for((struct frame){trace->module, at}, false);

        if (rule.kind != RULE_OFFSETS || rule.cfa_offset <= CALL_PUSHES)
            trace->exits |= REACHES_ANYWHERE;
    }
    if (last.flow == FLOW_NEXT || last.flow == FLOW_BRANCH)
        add_run(trace, code.end);
}

static void read_run(struct reach_trace *trace, struct range *run)
{
    struct frame_entry entry;
    struct instruction last;

    if (plt_holds(trace->file, run->start)) {
        trace->exits |= REACHES_OTHER_FILE;
        return;
    }
    if (binary_find_frame_entry(trace->module->binary, run->start, &entry)) {
        *run = entry.code;
        read_function(trace, entry.code);
        return;
    }
    do {
        last = read_instruction(trace, run->end);
        run->end += last.size;
    } while (last.flow == FLOW_NEXT || last.flow == FLOW_CALL || last.flow == FLOW_BRANCH);
    if (last.flow == FLOW_COMPUTED || last.flow == FLOW_STOP)
        trace->exits |= REACHES_ANYWHERE;
}

/* Sorts the runs, and returns how many come before the widest gap between them. */
static size_t find_split(struct reach_trace *trace)
{
    size_t split = trace->count;
    uint64_t widest = 0;

    qsort(trace->runs, trace->count, sizeof(*trace->runs), compare_starts);
    for (size_t i = 1; i < trace->count; i++) {
        uint64_t end = trace->runs[i - 1].end;

        trace->runs[i].end = MAX(trace->runs[i].end, end);
        if (trace->runs[i].start > end + widest) {
            widest = trace->runs[i].start - end;
            split = i;
        }
    }
    return split;
}

uint8_t reach_trace(struct frame function, uint64_t origin, struct reach *reach)
{
    struct reach_trace trace = {function.module, binary_elf(function.module->binary),
                                .budget = MAX_INSTRUCTIONS};

    add_run(&trace, function.address);
    for (size_t i = 0; i < trace.count && !(trace.exits & REACHES_ANYWHERE); i++)
        read_run(&trace, &trace.runs[i]);

    size_t split = find_split(&trace), last = trace.count - 1;

    *reach = (struct reach){{
        {(int32_t)(trace.runs[0].start - origin), (int32_t)(trace.runs[split - 1].end - origin)},
        {(int32_t)(trace.runs[MIN(split, last)].start - origin),
         (int32_t)(trace.runs[last].end - origin)},
    }};
    return trace.exits;
}
