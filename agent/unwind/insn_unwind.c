#include "agent/unwind/insn_unwind.h"

#define MAX_PATHS 128
#define MAX_INSTRUCTIONS 4096
#define MAX_LOOK_BACK (HAS_LINK_REGISTER ? 32 * KIB : 2 * KIB) /* x86 has no mark to stop at */
#define MAX_FRAME_SIZE (1 << 28)

#if defined(__x86_64__)
#define CODE_ALIGNMENT UINT64_C(1)
static const uint8_t call_sizes[] = {5, 2, 3, 6, 7, 4};
#else
#define CODE_ALIGNMENT UINT64_C(4)
static const uint8_t call_sizes[] = {4};
#endif

/* In terms of the registers as they were where the trace began. */
struct symbolic_value {
    enum insn_operand base; /* PLACE_OTHER if it is unknown */
    bool is_loaded;         /* from base + offset, rather than equal to it */
    int64_t offset;
};

static const struct symbolic_value unknown = {.base = PLACE_OTHER};

struct code_path {
    uint64_t address;
    struct symbolic_value values[PLACE_OTHER];
    /* Where each register was first stored along the way, and what it held. */
    struct symbolic_value slots[PLACE_OTHER], stored[PLACE_OTHER];
    struct symbolic_value sp_at_call; /* the first */
};

/* Breadth first, since the nearest return has the fewest calls before it. */
struct trace {
    struct elf_file *file;
    struct cursor code; /* in place of a file; an address is then an offset in it */
    struct code_path paths[MAX_PATHS];
    size_t count, budget;
    struct rule rule, doubtful_rule;
};

static struct instruction decode_at(struct elf_file *file, uint64_t address)
{
    return instruction_decode(elf_file_code(file, address, MAX_INSTRUCTION_SIZE), address);
}

static struct instruction decode_within(struct cursor code, uint64_t offset)
{
    cursor_seek(&code, offset);
    return instruction_decode(code, offset);
}

static bool is_same(struct symbolic_value one, struct symbolic_value other)
{
    return one.base != PLACE_OTHER && one.base == other.base && one.offset == other.offset;
}

static struct symbolic_value load(const struct code_path *path, struct symbolic_value slot)
{
    for (size_t place = 0; place < PLACE_OTHER; place++)
        if (is_same(path->slots[place], slot))
            return path->stored[place];
    slot.is_loaded = true;
    return slot;
}

static void make_move(struct code_path *path, struct move move)
{
    struct symbolic_value sum = move.base == PLACE_OTHER ? unknown : path->values[move.base];

    sum.offset += move.offset;
    if (sum.is_loaded)
        sum = unknown;
    if (move.kind != MOVE_STORE) {
        path->values[move.place] = move.kind == MOVE_LOAD ? load(path, sum) : sum;
    } else if (path->slots[move.place].base == PLACE_OTHER) {
        path->slots[move.place] = sum;
        path->stored[move.place] = path->values[move.place];
    }
}

static void add_path(struct trace *trace, const struct code_path *path, uint64_t address)
{
    for (size_t i = 0; i < trace->count; i++)
        if (trace->paths[i].address == address)
            return;
    if (trace->count == MAX_PATHS)
        return;
    trace->paths[trace->count] = *path;
    trace->paths[trace->count++].address = address;
}

/* As a rule gives it: from the CFA, or 0 for a register that keeps its value. */
static bool find_offset(const struct code_path *path, enum insn_operand place, int32_t *offset)
{
    struct symbolic_value value = path->values[place], cfa = path->values[PLACE_SP];
    int64_t distance = value.is_loaded ? value.offset - cfa.offset : 0;

    *offset = (int32_t)distance;
    if (!value.is_loaded)
        return value.base == place && value.offset == 0;
    return value.base == cfa.base && distance < 0 && distance > -MAX_FRAME_SIZE;
}

static struct rule rule_at_return(const struct code_path *path)
{
    struct symbolic_value cfa = path->values[PLACE_SP];
    struct rule rule = {RULE_OFFSETS, cfa.base == PLACE_SP ? REGISTER_SP : REGISTER_FP,
                        .cfa_offset = (int32_t)cfa.offset};

    if (cfa.base == PLACE_OTHER || cfa.is_loaded || cfa.offset < 0 || cfa.offset > MAX_FRAME_SIZE ||
        !find_offset(path, PLACE_LINK, &rule.return_offset) ||
        !find_offset(path, PLACE_FP, &rule.fp_offset))
        return (struct rule){.kind = RULE_NONE};
    /* No frame at a call: that call never returns, and we have run on into the next function. */
    if (!HAS_LINK_REGISTER && is_same(path->values[PLACE_LINK], path->sp_at_call))
        return (struct rule){.kind = RULE_NONE};
    rule.has_frame_record = rule.fp_offset && rule.return_offset == rule.fp_offset + 8;
    return rule;
}

static void follow(struct trace *trace, struct code_path path)
{
    struct instruction instruction = {.flow = FLOW_NEXT};

    for (; trace->budget > 0 && instruction.flow == FLOW_NEXT; trace->budget--) {
        instruction = trace->file ? decode_at(trace->file, path.address)
                                  : decode_within(trace->code, path.address);
        path.address += instruction.size;
        for (size_t i = 0; i < instruction.move_count; i++)
            make_move(&path, instruction.moves[i]);
    }
    if (instruction.flow == FLOW_CALL && path.sp_at_call.base == PLACE_OTHER)
        path.sp_at_call = path.values[PLACE_SP];
    if (instruction.flow == FLOW_BRANCH || instruction.flow == FLOW_JUMP)
        add_path(trace, &path, instruction.target);
    if (instruction.flow == FLOW_BRANCH || instruction.flow == FLOW_CALL)
        add_path(trace, &path, path.address);
    if (instruction.flow == FLOW_RETURN || instruction.flow == FLOW_TAIL_CALL)
        trace->rule = rule_at_return(&path);
    /* A switch does not take the frame down first. */
    if (instruction.flow == FLOW_COMPUTED && trace->doubtful_rule.kind == RULE_NONE &&
        !is_same(path.values[PLACE_SP], (struct symbolic_value){PLACE_SP, .offset = CALL_PUSHES}))
        trace->doubtful_rule = rule_at_return(&path);
}

static struct rule trace_to_return(struct elf_file *file, struct cursor code, uint64_t address,
                                   bool is_after_call)
{
    struct trace trace; /* most of it is never touched */
    struct code_path start = {
        .values = {{.base = PLACE_SP}, {.base = PLACE_FP}, {.base = PLACE_LINK}},
        .slots = {unknown, unknown, unknown},
        .sp_at_call = unknown,
    };

    if (is_after_call) {
        start.values[PLACE_LINK] = unknown;
        start.sp_at_call = start.values[PLACE_SP];
    }
    trace.file = file;
    trace.code = code;
    trace.count = 0;
    trace.budget = MAX_INSTRUCTIONS;
    trace.rule = trace.doubtful_rule = (struct rule){.kind = RULE_NONE};
    add_path(&trace, &start, address);
    for (size_t i = 0; i < trace.count && trace.rule.kind == RULE_NONE; i++)
        follow(&trace, trace.paths[i]);
    return trace.rule.kind != RULE_NONE ? trace.rule : trace.doubtful_rule;
}

struct rule insn_trace_to_return(struct elf_file *file, uint64_t address, bool is_after_call)
{
    return trace_to_return(file, (struct cursor){0}, address, is_after_call);
}

struct rule insn_trace_within(struct cursor code)
{
    return trace_to_return(NULL, code, code.at, false);
}

struct instruction insn_find_way_out(struct cursor code)
{
    for (uint64_t at = code.at;;) {
        struct instruction instruction = decode_within(code, at);

        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_BRANCH &&
            instruction.flow != FLOW_CALL)
            return instruction;
        at += instruction.size;
    }
}

struct prologue insn_read_prologue(struct cursor code)
{
    struct instruction instruction = {.flow = FLOW_NEXT};
    struct prologue left = {0};

    for (uint64_t at = code.at; instruction.flow == FLOW_NEXT || instruction.flow == FLOW_BRANCH;
         at += instruction.size) {
        instruction = decode_within(code, at);
        for (size_t i = 0; i < instruction.move_count && instruction.flow == FLOW_NEXT; i++) {
            struct move move = instruction.moves[i];

            if (move.base != PLACE_SP || move.kind == MOVE_LOAD ||
                abs(move.offset / 2) > MAX_FRAME_SIZE / MAX_INSTRUCTIONS)
                continue;
            if (move.kind == MOVE_SET && move.place == PLACE_SP && move.offset > 0)
                return left;
            if (move.kind == MOVE_SET && move.place == PLACE_SP && !left.sets_fp)
                left.growth -= move.offset;
            if (move.kind == MOVE_STORE && move.place == PLACE_FP && !left.saves_fp)
                left.fp_slot = move.offset - left.growth;
            left.saves_fp |= move.kind == MOVE_STORE && move.place == PLACE_FP;
            left.saves_link |= move.kind == MOVE_STORE && move.place == PLACE_LINK;
            left.sets_fp |= move.kind == MOVE_SET && move.place == PLACE_FP;
        }
    }
    return left;
}

/* The starts of the runs of code that are yet to be, or have been, looked at. */
struct leads {
    uint64_t starts[MAX_PATHS];
    size_t count;
};

static bool add_lead(struct leads *leads, uint64_t address)
{
    for (size_t i = 0; i < leads->count; i++)
        if (leads->starts[i] == address)
            return true;
    if (leads->count == MAX_PATHS)
        return false;
    leads->starts[leads->count++] = address;
    return true;
}

struct range insn_trace_reach(struct elf_file *file, uint64_t function)
{
    struct leads leads = {{function}, 1};
    struct range reach = {function, function};
    size_t budget = MAX_INSTRUCTIONS;

    for (size_t i = 0; i < leads.count; i++) {
        uint64_t address = leads.starts[i];
        struct instruction last;

        reach.start = MIN(reach.start, address);
        do {
            if (budget-- == 0)
                return ANYWHERE;
            last = decode_at(file, address);
            address += last.size;
        } while (last.flow == FLOW_NEXT || last.flow == FLOW_CALL);
        reach.end = MAX(reach.end, address);
        if (last.flow == FLOW_RETURN)
            continue;
        if ((last.flow != FLOW_JUMP && last.flow != FLOW_BRANCH) ||
            !add_lead(&leads, last.target) ||
            (last.flow == FLOW_BRANCH && !add_lead(&leads, address)))
            return ANYWHERE;
    }
    return reach;
}

struct instruction insn_call_before(struct elf_file *file, uint64_t address)
{
    TABLE_EACH (size, call_sizes) {
        struct instruction call = decode_at(file, address - *size);

        if (call.flow == FLOW_CALL && call.size == *size &&
            (!call.target || elf_file_segment_at(file, call.target)))
            return call;
    }
    return (struct instruction){.flow = FLOW_STOP};
}

uint64_t insn_call_after(struct elf_file *file, uint64_t address)
{
    for (int i = 0; i < 3; i++) { /* leave room for passing on a result */
        struct instruction instruction = decode_at(file, address);

        if (instruction.flow != FLOW_NEXT)
            return instruction.flow == FLOW_CALL ? instruction.target : 0;
        address += instruction.size;
    }
    return 0;
}

bool insn_sets_frame_pointer(struct elf_file *file, uint64_t address)
{
    for (uint64_t back = 0; back < MAX_LOOK_BACK; back += CODE_ALIGNMENT) {
        struct instruction instruction = decode_at(file, (address & -CODE_ALIGNMENT) - back);

        for (size_t i = 0; i < instruction.move_count; i++) {
            struct move move = instruction.moves[i];

            if (move.kind == MOVE_STORE && move.place == PLACE_LINK)
                return false; /* the prologue's start */
            if (move.kind == MOVE_SET && move.place == PLACE_FP && move.base == PLACE_SP &&
                (HAS_LINK_REGISTER || move.offset == 0))
                return true;
        }
    }
    return false;
}
