/*
 * V8 keeps its frames on the C stack, chained by the frame pointer. Below that, a frame has a mark
 * of its type; or a context, a JSFunction and, unless it is optimized, the function's bytecode.
 * The interpreter and the builtins are in V8's file, where no unwind table covers them.
 */
#include "agent/runtime/v8/code.h"

#include <stdio.h>

#define WORD ((int64_t)sizeof(uint64_t))
#define SLOT_MARK (-1 * WORD)
#define SLOT_FUNCTION (-2 * WORD)
#define SLOT_BYTECODE (-4 * WORD)
#define SLOT_OFFSET (-5 * WORD)
#define MARK_ENTRY 2 /* these two are where C++ calls JavaScript */
#define MARK_CONSTRUCT_ENTRY 4
#define MARK_LIMIT 128
#define PUSHES_TRIED (HAS_LINK_REGISTER ? 1 : 4)

#if defined(__x86_64__)
#define REGISTER_BYTECODE PERF_REG_X86_R12
#define REGISTER_OFFSET PERF_REG_X86_R9
#define ENTRY_FRAME_SIZE 16
#else
#define REGISTER_BYTECODE PERF_REG_ARM64_X20
#define REGISTER_OFFSET PERF_REG_ARM64_X19
#define ENTRY_FRAME_SIZE 160
#endif

/* clang-format off */
static const struct v8_layout layouts[] = {
    /*       function  shared      scope   bytecode     header  code                deopt     heap */
    {10, 2,  24,       16, 32, 52, 32, 0,  32, 54, 594, 128,    16, 24, 48, 40, 0,  2, 6, 7,  0, 16, 616}, /* Node.js 18 */
    {11, 3,  24,       16, 32, 52, 32, 0,  32, 54, 594, 16,     16, 24, 48, 56, 40, 2, 6, 7,  0, 16, 576}, /* 20 */
    {12, 4,  32,       16, 32, 52, 32, 0,  24, 64, 609, 32,     8,  16, 48, 52, 40, 2, 6, 7,  8, 24, 432}, /* 22 */
    {13, 6,  32,       24, 40, 60, 48, 32, 24, 64, 624, 32,     8,  16, 52, 56, 40, 3, 7, 8,  8, 64, 568}, /* 24 */
};
/* clang-format on */

static const char *const type_symbols[V8_TYPES] = {
    [V8_FUNCTION] = "v8dbg_type_JSFunction__JS_FUNCTION_TYPE",
    [V8_SHARED] = "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE",
    [V8_SCRIPT] = "v8dbg_type_Script__SCRIPT_TYPE",
    [V8_SCOPE] = "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE",
    [V8_BYTECODE] = "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE",
    [V8_CODE] = "v8dbg_type_Code__CODE_TYPE",
    [V8_INTERPRETER_DATA] = "v8dbg_type_InterpreterData__INTERPRETER_DATA_TYPE",
    [V8_INSTRUCTIONS] = "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE",
};

static uint32_t constant(struct runtime_process *process, const char *name)
{
    return runtime_number(process, runtime_symbol(process, name), sizeof(uint32_t));
}

static enum attachment attach(struct runtime_process *process)
{
    struct v8 *v8 = v8_of(process);
    uint32_t major = constant(process, "_ZN2v88internal7Version6major_E");
    uint32_t minor = constant(process, "_ZN2v88internal7Version6minor_E");

    if (constant(process, v8_runtime.symbol) != (uint32_t)SLOT_FUNCTION)
        return ATTACH_LATER; /* the loader has not mapped all of the file yet */
    snprintf(process->version, sizeof(process->version), "%u.%u", major, minor);
    TABLE_EACH (layout, layouts)
        if (layout->major == major && layout->minor == minor)
            v8->layout = layout;
    if (!v8->layout || constant(process, "v8dbg_TaggedSize") == sizeof(uint32_t))
        return ATTACH_UNKNOWN_VERSION;
    for (size_t type = 0; type < V8_TYPES; type++)
        v8->types[type] = constant(process, type_symbols[type]);
    v8->baseline_kind = constant(process, "v8dbg_CodeKindBaseline");
    /* Without this, frames of baseline code get the first line of their function. */
    runtime_read(process,
                 process->target.find_symbol(
                     process->target.context,
                     "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE", true),
                 v8->bytecode_sizes, v8->layout->bytecode_sizes);
    return ATTACH_DONE;
}

/* 0 beyond the copy, and so also where the frame has not grown that far yet. */
static uint64_t slot(const struct runtime_step *step, int64_t offset)
{
    uint64_t address = runtime_step_register(step, REGISTER_FP) + offset;

    return address < runtime_step_register(step, REGISTER_SP) ? 0
                                                              : runtime_step_word(step, address);
}

static void add_bytecode(struct runtime_process *process, struct runtime_step *step,
                         const struct js_bytecode *bytecode, int64_t offset)
{
    runtime_step_add(step, bytecode ? js_source(process, bytecode->function,
                                                js_position_at(bytecode->positions, offset))
                                    : runtime_unknown_source(process));
}

/* The offset counts from the array's pointer. A handler keeps it in a register until it makes a
 * call. */
static void add_interpreted(struct runtime_process *process, struct runtime_step *step)
{
    uint64_t address = slot(step, SLOT_BYTECODE), saved = slot(step, SLOT_OFFSET);
    uint64_t live = runtime_step_register(step, REGISTER_OFFSET),
             start = v8_of(process)->layout->bytecode_start - 1;

    if (!v8_is_object(address) || (uint32_t)saved || saved >> 32 < start - 1)
        return;

    const struct js_bytecode *bytecode =
        js_bytecode_at(process, address, slot(step, SLOT_FUNCTION), step);
    bool is_live = runtime_step_register(step, REGISTER_BYTECODE) == address && live - start < MIB;

    /* A builtin's frame may hold any object there. If there is none, it has been freed. */
    if (bytecode || v8_is(process, address, V8_BYTECODE) || !v8_field(process, address, 0))
        add_bytecode(process, step, bytecode, (int64_t)((is_live ? live : saved >> 32) - start));
}

static bool returns_to_generated_code(struct runtime_process *process, struct runtime_step *step)
{
    struct rule rule = RULE_OF_NO_FRAME;

    /* The link register outlasts the building of a frame, which then holds it too. */
    if (HAS_LINK_REGISTER && slot(step, WORD) == runtime_step_register(step, REGISTER_RETURN))
        return false;
    for (int pushes = 0; pushes < PUSHES_TRIED;
         pushes++, rule.cfa_offset += WORD, rule.return_offset = -WORD) {
        if (!runtime_step_by_rule(step, rule) ||
            (pushes && step->caller.sp > runtime_step_register(step, REGISTER_FP)) ||
            !process->target.is_generated_code(process->target.context, step->caller.ip) ||
            !runtime_follows_call(process, step->caller.ip))
            continue;

        const struct js_site *site = js_site_at(process, step->caller.ip, true, step->time);

        /* Otherwise it is the builtin that builds a baseline frame. */
        if (site && site->bytecode_offset >= 0)
            return true;
    }
    return false;
}

/* Data among the instructions can look like the start or the end of a function. */
static bool step_without_frame(struct runtime_process *process, struct runtime_step *step,
                               struct rule rule)
{
    return rule.base == REGISTER_SP && runtime_step_by_rule(step, rule) &&
           runtime_follows_call(process, step->caller.ip);
}

/* A builtin, or the interpreter. Those that make no calls mostly run in their caller's frame. */
static enum step_outcome step_from_builtin(struct runtime_process *process,
                                           struct runtime_step *step)
{
    uint64_t mark = slot(step, SLOT_MARK), pc = runtime_step_register(step, REGISTER_IP);
    bool is_marked = mark % 2 == 0 && mark && mark < MARK_LIMIT;
    bool is_young = !step->is_call && !is_marked && !slot(step, SLOT_FUNCTION);

    if (!step->is_call && !is_marked && returns_to_generated_code(process, step))
        return STEP_TO_CALLER;
    if (!step->is_call && step_without_frame(process, step, js_rule_in_builtin(process, pc)))
        return STEP_TO_CALLER;
    if (!is_young && !is_marked && !v8_is_object(mark))
        return STEP_NOT_OURS;
    if (!is_marked)
        add_interpreted(process, step);
    if (!runtime_step_by_rule(step, RULE_OF_FRAME_RECORD))
        return step->count ? STEP_TO_NOWHERE : STEP_NOT_OURS;
    if (mark == MARK_ENTRY || mark == MARK_CONSTRUCT_ENTRY)
        step->caller.sp = runtime_step_register(step, REGISTER_FP) + ENTRY_FRAME_SIZE;
    return STEP_TO_CALLER;
}

static bool is_frame_of(struct runtime_process *process, const struct runtime_step *step,
                        const struct js_code *code)
{
    if (code->kind == CODE_BASELINE)
        return slot(step, SLOT_BYTECODE) == code->bytecode;
    return code->function && js_code_is_from_files(code) &&
           code->function->identity ==
               js_identity(process, js_shared_of(process, slot(step, SLOT_FUNCTION)));
}

/* Code that was first read after the sample may have taken the place of what ran. */
static bool was_there(struct runtime_process *process, const struct runtime_step *step,
                      struct js_code *code, bool has_frame)
{
    if (js_lifetime_covers(&code->lifetime, step))
        return true;
    if (!js_lifetime_is_unwatched(&code->lifetime, step->time))
        return false;
    if (code->kind >= CODE_BASELINE && !(has_frame && is_frame_of(process, step, code)))
        return false;
    code->lifetime.trusted_from = step->time;
    return true;
}

static enum step_outcome step(struct runtime_process *process, struct runtime_step *step)
{
    if (!step->is_generated)
        return step_from_builtin(process, step);

    const struct js_site *site =
        js_site_at(process, runtime_step_register(step, REGISTER_IP), step->is_call, step->time);
    bool has_frame = site && !step_without_frame(process, step, site->rule);

    /* WebAssembly, or code that has been freed */
    if (!site || !was_there(process, step, site->code, has_frame)) {
        if (!v8_is_object(slot(step, SLOT_MARK)) || !v8_is_object(slot(step, SLOT_FUNCTION)))
            return STEP_NOT_OURS;
        runtime_step_add(step, runtime_unknown_source(process));
        return runtime_step_by_rule(step, RULE_OF_FRAME_RECORD) ? STEP_TO_CALLER : STEP_TO_NOWHERE;
    }
    switch (site->code->kind) {
    case CODE_OTHER:
        runtime_step_add(step, runtime_own_source(process, "[stub]"));
        add_interpreted(process, step);
        break;
    case CODE_REGEXP:
        runtime_step_add(step, runtime_own_source(process, "[regular expression]"));
        break;
    case CODE_BASELINE:
        add_bytecode(
            process, step,
            js_bytecode_at(process,
                           (has_frame ? slot(step, SLOT_BYTECODE) : 0) ?: site->code->bytecode,
                           has_frame ? slot(step, SLOT_FUNCTION) : 0, step),
            site->bytecode_offset);
        break;
    case CODE_OPTIMIZED:
        if (!site->count)
            runtime_step_add(step, runtime_unknown_source(process));
        else
            memcpy(step->sources, site->sources,
                   (step->count = site->count) * sizeof(*site->sources));
        break;
    }
    return !has_frame || runtime_step_by_rule(step, RULE_OF_FRAME_RECORD) ? STEP_TO_CALLER
                                                                          : STEP_TO_NOWHERE;
}

#define INTERNAL "_ZN2v88internal"

/* Node.js has OpenSSL, zlib, ICU and others in the same file. */
static const struct role_pattern function_roles[] = {
    {INTERNAL "4Heap*Collect*Garbage*", ROLE_COLLECTOR},
    {INTERNAL "4Heap24PerformGarbageCollection*", ROLE_COLLECTOR},
    {INTERNAL "[0-9][0-9]IncrementalMarking*Step*", ROLE_COLLECTOR},
    {INTERNAL "[0-9][0-9]ConcurrentMarking*Run*", ROLE_COLLECTOR},
    {INTERNAL "[0-9][0-9]ScavengerCollector*", ROLE_COLLECTOR},
    {INTERNAL "[0-9][0-9]PageEvacuationJob*", ROLE_COLLECTOR},
    {INTERNAL "[0-9][0-9]PointersUpdatingJob*", ROLE_COLLECTOR},
    {INTERNAL "7Sweeper*", ROLE_COLLECTOR},
    {INTERNAL "8Compiler*", ROLE_COMPILER},
    {INTERNAL "8compiler*", ROLE_COMPILER},
    {INTERNAL "6maglev*", ROLE_COMPILER},
    {INTERNAL "[0-9][0-9]OptimizingCompile*Task*", ROLE_COMPILER},
    {INTERNAL "[0-9][0-9]OptimizedCompilationJob*", ROLE_COMPILER},
    {"_Z*N2v8*", ROLE_OWN},
    {"_ZNK2v8*", ROLE_OWN},
    {"_Z*N4node*", ROLE_OWN},
    {"_ZNK4node*", ROLE_OWN},
    {"_ZNS*", ROLE_OWN},
    {"Builtins_*", ROLE_OWN},
    {"v8_*", ROLE_OWN},
    {"uv_*", ROLE_OWN},
    {"napi_*", ROLE_OWN},
    {"_start", ROLE_OWN},
    {"", ROLE_OWN},
    {NULL, ROLE_LIBRARY},
};

const struct runtime v8_runtime = {
    .name = "V8",
    .language = "JavaScript",
    .versions = "those of Node.js 18, 20, 22 and 24",
    .symbol = "v8dbg_off_fp_function",
    .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_JAVASCRIPT,
    .state_size = sizeof(struct v8),
    .function_roles = function_roles,
    .attach = attach,
    .step = step,
};
