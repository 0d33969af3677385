#include "agent/unwind/insn_unwind.h"

#define MAX_PATHS 1024
#define MAX_INSTRUCTIONS 8192
#define MAX_LOOK_BACK (HAS_LINK_REGISTER ? 32 * KIB : 2 * KIB) /* x86 has no mark to stop at */
#define MAX_PROLOGUE_SIZE 256
#define MAX_STEPS_TO_TRAP 6
#define MAX_FRAME_SIZE (1 << 28)

#if defined(__x86_64__)
static const uint8_t call_sizes[] = {5, 2, 3, 6, 7, 4};
#else
static const uint8_t call_sizes[] = {4};
#endif

/* In terms of the registers as they were where the trace began. */
struct symbolic_value {
    uint8_t base;     /* enum insn_operand; PLACE_OTHER if it is unknown */
    bool is_loaded;   /* from base + offset, rather than equal to it */
    bool is_indirect; /* the word at base + inner_offset stands in for the base */
    int32_t inner_offset;
    int64_t offset;
};

static const struct symbolic_value unknown = {.base = PLACE_OTHER};

struct code_path {
    uint64_t address;
    struct symbolic_value values[PLACE_COUNT];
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
    bool wants_plain_rule; /* of offsets from the stack pointer or the frame pointer */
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

static bool have_same_base(struct symbolic_value one, struct symbolic_value other)
{
    return one.base != PLACE_OTHER && one.base == other.base &&
           one.is_indirect == other.is_indirect && one.inner_offset == other.inner_offset;
}

static bool is_same(struct symbolic_value one, struct symbolic_value other)
{
    return have_same_base(one, other) && one.offset == other.offset;
}

/* Assembly that aligns its stack keeps the old stack pointer in its frame, so one load is followed.
 */
static struct symbolic_value add(struct symbolic_value value, int32_t offset)
{
    if (value.is_loaded && (value.is_indirect || llabs(value.offset) > MAX_FRAME_SIZE))
        return unknown;
    if (value.is_loaded)
        return (struct symbolic_value){value.base, false, true, (int32_t)value.offset, offset};
    value.offset += offset;
    return value;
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
    struct symbolic_value sum = add(path->values[move.base], move.offset);

    if (move.kind != MOVE_STORE) {
        path->values[move.place] = move.kind == MOVE_LOAD ? load(path, sum) : sum;
    } else if (move.place < PLACE_OTHER && path->slots[move.place].base == PLACE_OTHER) {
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
        return is_same(value, (struct symbolic_value){.base = place});
    return have_same_base(value, cfa) && distance < 0 && distance > -MAX_FRAME_SIZE;
}

static uint8_t register_at(enum insn_operand place)
{
    if (place >= PLACE_GENERAL)
        return register_from_dwarf(place - PLACE_GENERAL);
    return place == PLACE_SP ? REGISTER_SP : place == PLACE_FP ? REGISTER_FP : NO_REGISTER;
}

static struct rule rule_at_return(const struct trace *trace, const struct code_path *path)
{
    struct symbolic_value cfa = path->values[PLACE_SP];
    struct rule rule = {RULE_OFFSETS, register_at(cfa.base), .cfa_offset = (int32_t)cfa.offset};
    bool is_general = cfa.base >= PLACE_GENERAL;

    /* To load the stack pointer through some other register is to change stacks. */
    if (cfa.is_indirect ? is_general || trace->wants_plain_rule || HAS_LINK_REGISTER
                        : is_general && trace->wants_plain_rule)
        return (struct rule){.kind = RULE_NONE};
    if (rule.base == NO_REGISTER || cfa.is_loaded || cfa.offset < 0 ||
        cfa.offset > MAX_FRAME_SIZE || !find_offset(path, PLACE_LINK, &rule.return_offset) ||
        !find_offset(path, PLACE_FP, &rule.fp_offset))
        return (struct rule){.kind = RULE_NONE};
    if (cfa.is_indirect)
        return (struct rule){RULE_SAVED_SP, rule.base, .cfa_offset = cfa.inner_offset,
                             .return_offset = rule.cfa_offset, .fp_offset = rule.fp_offset};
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
        trace->rule = rule_at_return(trace, &path);
    /* A switch does not take the frame down first. */
    if (instruction.flow == FLOW_COMPUTED && trace->doubtful_rule.kind == RULE_NONE &&
        !is_same(path.values[PLACE_SP], (struct symbolic_value){PLACE_SP, .offset = CALL_PUSHES}))
        trace->doubtful_rule = rule_at_return(trace, &path);
}

static struct code_path path_at_start(void)
{
    struct code_path start = {.slots = {unknown, unknown, unknown}, .sp_at_call = unknown};

    for (size_t place = 0; place < PLACE_COUNT; place++)
        start.values[place].base = place;
    return start;
}

static struct rule trace_to_return(struct elf_file *file, struct cursor code, uint64_t address,
                                   bool is_after_call, bool wants_plain_rule)
{
    struct trace trace; /* most of it is never touched */
    struct code_path start = path_at_start();

    if (is_after_call) {
        start.values[PLACE_LINK] = unknown;
        start.sp_at_call = start.values[PLACE_SP];
    }
    trace.file = file;
    trace.code = code;
    trace.wants_plain_rule = wants_plain_rule;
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
    return trace_to_return(file, (struct cursor){0}, address, is_after_call, false);
}

struct rule insn_trace_within(struct cursor code)
{
    return trace_to_return(NULL, code, code.at, false, true);
}

struct rule insn_trace_generated(struct cursor code, bool is_after_call)
{
    return trace_to_return(NULL, code, code.at, is_after_call, false);
}

static bool is_in_frame(struct symbolic_value value)
{
    return value.base == PLACE_SP && !value.is_loaded && !value.is_indirect && value.offset <= 0 &&
           value.offset > -MAX_FRAME_SIZE;
}

/* From the CFA, or 0 if the register's first value has not been saved. */
static int32_t saved_offset(const struct code_path *path, enum insn_operand place)
{
    bool is_saved = is_in_frame(path->slots[place]) &&
                    is_same(path->stored[place], (struct symbolic_value){.base = place});

    return is_saved ? (int32_t)path->slots[place].offset - CALL_PUSHES : 0;
}

struct rule insn_trace_from_start(struct elf_file *file, struct range code)
{
    struct code_path path = path_at_start();
    struct instruction instruction;
    const struct symbolic_value *sp = &path.values[PLACE_SP], *fp = &path.values[PLACE_FP];

    for (uint64_t at = code.start; at < MIN(code.end, code.start + MAX_PROLOGUE_SIZE);
         at += instruction.size) {
        instruction = decode_at(file, at);
        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_BRANCH)
            break;
        for (size_t i = 0; i < instruction.move_count; i++)
            make_move(&path, instruction.moves[i]);
    }

    bool has_record = is_in_frame(*fp) && is_same(*fp, path.slots[PLACE_FP]) &&
                      (HAS_LINK_REGISTER || fp->offset == -CALL_PUSHES);

    if (!has_record && !is_in_frame(*sp))
        return (struct rule){.kind = RULE_NONE};
    return (struct rule){RULE_OFFSETS,
                         has_record ? REGISTER_FP : REGISTER_SP,
                         has_record,
                         CALL_PUSHES - (int32_t)(has_record ? fp : sp)->offset,
                         HAS_LINK_REGISTER ? saved_offset(&path, PLACE_LINK) : -CALL_PUSHES,
                         saved_offset(&path, PLACE_FP)};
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

bool insn_follows_call(struct cursor code)
{
    TABLE_EACH (size, call_sizes) {
        struct instruction call = decode_within(code, code.at - *size);

        if (call.flow == FLOW_CALL && call.size == *size)
            return true;
    }
    return false;
}

bool insn_leads_to_trap(struct elf_file *file, uint64_t address)
{
    for (int i = 0; i < MAX_STEPS_TO_TRAP; i++) {
        struct instruction instruction = decode_at(file, address);

        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL)
            return instruction.flow == FLOW_STOP ||
                   (instruction.flow == FLOW_JUMP && instruction.target == address);
        for (size_t move = 0; move < instruction.move_count; move++)
            if (instruction.moves[move].place == PLACE_SP)
                return false;
        address += instruction.size;
    }
    return false;
}

int32_t insn_stack_growth(struct elf_file *file, struct range code)
{
    struct instruction instruction;
    int64_t growth = 0;

    for (uint64_t at = code.start; at < code.end; at += instruction.size) {
        instruction = decode_at(file, at);
        if (instruction.flow == FLOW_STOP || at - code.start > MAX_LOOK_BACK)
            return -1;
        for (size_t i = 0; i < instruction.move_count && instruction.flow == FLOW_NEXT; i++) {
            struct move move = instruction.moves[i];

            if (move.kind == MOVE_STORE || move.place != PLACE_SP)
                continue;
            if (move.kind == MOVE_LOAD || move.base != PLACE_SP)
                return -1;
            growth -= move.offset;
        }
    }
    return growth >= 0 && growth <= MAX_FRAME_SIZE ? (int32_t)growth : -1;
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
