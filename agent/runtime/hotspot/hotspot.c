/*
 * HotSpot keeps its frames on the C stack. A compiled method's has a fixed size, and uses the frame
 * pointer for other things. An interpreted one's hangs from the frame pointer, and names its
 * method.
 */
#include "agent/runtime/hotspot/code_cache.h"
#include "agent/runtime/hotspot/method.h"

#include <stdio.h>

#define OLDEST_VERSION 8
#define NEWEST_VERSION 25
#define WORD ((int64_t)sizeof(uint64_t))

/* In an interpreted frame, from its frame pointer. */
#define SLOT_CALLERS_SP (-1 * WORD)
#define SLOT_METHOD (-3 * WORD)

#if defined(__x86_64__)
#define SLOT_BYTECODE(version) (((version) == 8 ? -7 : -8) * WORD)
#define REGISTER_BYTECODE PERF_REG_X86_R13
#define REGISTER_CALLERS_SP(version) PERF_REG_X86_R13
#define REGISTER_HOLDING_RETURN PERF_REG_X86_AX /* while locals are pushed in its place */
#define STACK_STEP 8
#else
#define SLOT_BYTECODE(version) (((version) == 8 ? -7 : -9) * WORD)
#define REGISTER_BYTECODE PERF_REG_ARM64_X22
#define REGISTER_CALLERS_SP(version) ((version) < 20 ? PERF_REG_ARM64_X13 : PERF_REG_ARM64_X19)
#define REGISTER_HOLDING_RETURN PERF_REG_ARM64_LR
#define STACK_STEP 16
#endif

#define PUSHES_TRIED 6 /* compiled code pushes a few words around some calls */

static enum attachment attach(struct runtime_process *process)
{
    struct jvm *jvm = jvm_of(process);
    const struct vm_structs *vm = &jvm->vm;
    char release[48];

    if (!jvm->interpreter.start && !vm_structs_read(process, &jvm->vm))
        return ATTACH_LATER;

    uint64_t interpreter = vm_get(process, 0, vm->interpreter);

    /* Until JDK 9, HotSpot had numbers of its own. */
    jvm->version =
        vm_get(process, 0, vm->major_version) - (vm->only_heap.size ? 25 - OLDEST_VERSION : 0);
    jvm->call_stub_return = vm_get(process, 0, vm->call_stub_return);
    if (vm->interpreter.size && (!interpreter || !jvm->call_stub_return))
        return ATTACH_LATER;
    runtime_read_text(process, vm_get(process, 0, vm->release), release, sizeof(release));
    snprintf(process->version, sizeof(process->version), vm->only_heap.size ? "%s (JDK 8)" : "%s",
             release);
    if (!vm_structs_are_known(vm) || jvm->version < OLDEST_VERSION || jvm->version > NEWEST_VERSION)
        return ATTACH_UNKNOWN_VERSION;
    if (!code_cache_find_heaps(process))
        return ATTACH_LATER;
    jvm->interpreter.start = vm_get(process, interpreter, vm->queue_start);
    jvm->interpreter.end = jvm->interpreter.start + vm_get(process, interpreter, vm->queue_size);
    java_find_unloading_counter(process);
    return jvm->unloading_counter ? ATTACH_DONE : ATTACH_PARTLY;
}

static bool leads_to_java(struct runtime_process *process, const struct runtime_step *step)
{
    const struct jvm *jvm = jvm_of(process);
    uint64_t ip = step->caller.ip;

    return range_holds(jvm->interpreter, ip) || ip == jvm->call_stub_return ||
           (code_cache_holds(jvm, ip) && code_cache_site(process, ip, true, step->time));
}

/* Between a call and the new frame, the caller's stack pointer is in a register. */
static bool step_from_entry(struct runtime_process *process, struct runtime_step *step)
{
    uint64_t sp = runtime_step_register(step, REGISTER_SP);
    uint64_t callers_sp =
        runtime_step_register(step, REGISTER_CALLERS_SP(jvm_of(process)->version));
    uint64_t returns[] = {runtime_step_register(step, REGISTER_HOLDING_RETURN),
                          runtime_step_word(step, sp)};

    if (callers_sp - sp > step->state->stack_size)
        return false;
    TABLE_EACH (ip, returns) {
        step->caller = (struct caller_state){without_signature(*ip), callers_sp,
                                             runtime_step_register(step, REGISTER_FP), false};
        if (leads_to_java(process, step))
            return true;
    }
    return false;
}

static bool step_from_interpreter(struct runtime_process *process, struct runtime_step *step)
{
    unsigned version = jvm_of(process)->version;
    uint64_t fp = runtime_step_register(step, REGISTER_FP),
             sp = runtime_step_register(step, REGISTER_SP);
    bool is_built = fp + SLOT_BYTECODE(version) >= sp;
    const struct java_method *method =
        is_built ? java_method_at(process, runtime_step_word(step, fp + SLOT_METHOD)) : NULL;

    if (method && step->time >= method->trusted_from) {
        uint64_t place = runtime_step_register(step, REGISTER_BYTECODE);

        if (step->is_call || !range_holds(method->bytecode, place))
            place = runtime_step_word(step, fp + SLOT_BYTECODE(version));
        runtime_step_add(step, java_method_source(process, method,
                                                  range_holds(method->bytecode, place)
                                                      ? (int64_t)(place - method->bytecode.start)
                                                      : -1));
    } else if (method || step->is_call) {
        runtime_step_add(step, runtime_unknown_source(process));
    } else {
        runtime_step_add(step, runtime_own_source(process, "Interpreter"));
        if (is_built || fp < sp)
            return step_from_entry(process, step);
    }
    if (!runtime_step_by_rule(step, RULE_OF_FRAME_RECORD))
        return false;
    /* Locals and adapters have moved the stack pointer on from where the caller had it. */
    step->caller.sp = fp > sp ? runtime_step_word(step, fp + SLOT_CALLERS_SP)
                              : runtime_step_register(step, REGISTER_CALLERS_SP(version));
    return true;
}

static bool step_past_pushes(struct runtime_process *process, struct runtime_step *step,
                             struct rule rule)
{
    for (int pushes = 0; rule.kind && pushes <= PUSHES_TRIED;
         pushes++, rule.cfa_offset += STACK_STEP)
        if (runtime_step_by_rule(step, rule) && leads_to_java(process, step))
            return true;
    return false;
}

/* Each guess must lead to where a call was made. */
static bool step_by_any(struct runtime_process *process, struct runtime_step *step,
                        const struct java_site *site)
{
    const struct code_blob *blob = site->blob;
    /* A stub may push a word before it builds its frame. */
    struct rule records[] = {RULE_OF_FRAME_RECORD,
                             {RULE_OFFSETS, REGISTER_FP, false, 3 * WORD, -WORD, -3 * WORD}};

    if (runtime_step_by_rule(step, site->rule) && leads_to_java(process, step))
        return true;
    /* A link register is left as it is by the function's own calls. */
    if (!step->is_call &&
        !(HAS_LINK_REGISTER && range_holds(blob->code, without_signature(runtime_step_register(
                                                           step, REGISTER_RETURN)))) &&
        runtime_step_by_rule(step, RULE_OF_NO_FRAME) && leads_to_java(process, step))
        return true;
    if (blob->frame_size && step_past_pushes(process, step, rule_of_size(blob->frame_size)))
        return true;
    if (blob->kind == BLOB_METHOD)
        return false;
    if (blob->kind == BLOB_FRAMELESS &&
        (step_from_entry(process, step) || step_past_pushes(process, step, site->rule)))
        return true;
    TABLE_EACH (record, records)
        if (runtime_step_by_rule(step, *record) && leads_to_java(process, step))
            return true;
    /* The JVM's own code calls stubs too. */
    return (runtime_step_by_rule(step, site->rule) &&
            runtime_follows_call(process, step->caller.ip)) ||
           (runtime_step_by_rule(step, RULE_OF_FRAME_RECORD) &&
            runtime_follows_call(process, step->caller.ip));
}

static bool step_from_blob(struct runtime_process *process, struct runtime_step *step, uint64_t pc)
{
    const struct java_site *site = code_cache_site(process, pc, step->is_call, step->time);

    if (site && step->is_call &&
        (pc == site->blob->deopt_handlers[0] || pc == site->blob->deopt_handlers[1])) {
        pc = runtime_step_word(step,
                               runtime_step_register(step, REGISTER_SP) + site->blob->original_pc);
        site = code_cache_site(process, without_signature(pc), true, step->time);
    }
    if (!site) {
        runtime_step_add(step, runtime_unknown_source(process));
        return false;
    }
    for (size_t i = 0; i < site->count; i++)
        runtime_step_add(step, site->sources[i]);
    if (site->blob->kind == BLOB_SAFEPOINT && step->is_call &&
        runtime_step_by_rule(step, site->rule))
        return step->caller.was_interrupted = true;
    return step_by_any(process, step, site);
}

static enum step_outcome step(struct runtime_process *process, struct runtime_step *step)
{
    const struct jvm *jvm = jvm_of(process);
    uint64_t pc = runtime_step_register(step, REGISTER_IP);
    bool has_caller;

    if (!code_cache_holds(jvm, pc))
        return STEP_NOT_OURS;
    java_check_unloading(process, step->time);
    if (pc == jvm->call_stub_return) {
        runtime_step_add(step, runtime_own_source(process, "call_stub"));
        has_caller = runtime_step_by_rule(step, RULE_OF_FRAME_RECORD);
    } else if (range_holds(jvm->interpreter, pc)) {
        has_caller = step_from_interpreter(process, step);
    } else {
        has_caller = step_from_blob(process, step, pc);
    }
    return has_caller ? STEP_TO_CALLER : STEP_TO_NOWHERE;
}

static const struct role_pattern function_roles[] = {
    {"_ZN13CompileBroker20compiler_thread_loop*", ROLE_COMPILER},
    {"_ZN13CompileBroker25invoke_compiler*", ROLE_COMPILER},
    {"_ZN12GCTaskThread3run*", ROLE_COLLECTOR},
    {"_ZN10GangWorker4loop*", ROLE_COLLECTOR},
    {"_ZN*Concurrent*Thread3runEv", ROLE_COLLECTOR},
    {"_ZN*VM_G1*4doitEv", ROLE_COLLECTOR},
    {"_ZN*VM_Parallel*4doitEv", ROLE_COLLECTOR},
    {"_ZN*VM_*Collect*4doitEv", ROLE_COLLECTOR},
    {"_ZN*VM_[XZ]*4doitEv", ROLE_COLLECTOR},
    {NULL, ROLE_OWN},
};

/* For a JVM without symbols. JDK 8 does not name its threads. */
static const struct role_pattern thread_roles[] = {
    {"C[12] CompilerThre*", ROLE_COMPILER},
    {"GC Thread#*", ROLE_COLLECTOR},
    {"G1 *", ROLE_COLLECTOR},
    {"[XZ]Worker*", ROLE_COLLECTOR},
    {"[XZ]Driver*", ROLE_COLLECTOR},
    {"Shenandoah *", ROLE_COLLECTOR},
    {NULL, ROLE_OWN},
};

const struct runtime hotspot_runtime = {
    .name = "HotSpot",
    .language = "Java",
    .versions = "JDK 8 to 25",
    .symbol = "gHotSpotVMStructs",
    .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_JAVA,
    .state_size = sizeof(struct jvm),
    .attaches_early = true,
    .function_roles = function_roles,
    .thread_roles = thread_roles,
    .attach = attach,
    .step = step,
};
