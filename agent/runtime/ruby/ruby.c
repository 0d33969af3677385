/* Ruby's frames are on its heap. capture.h lists them at the sample, and this names them. */
#include "agent/runtime/ruby/globals.h"
#include "agent/runtime/ruby/iseq.h"
#include "common/text.h"

#include <stdio.h>

#define THREAD_LIMIT 4096
#define LARGEST_STACK (256 * MIB)
#define LARGEST_CODE (32 * MIB)
#define YJIT_FRAME 32          /* three registers and the return address */
#define LARGEST_YJIT_FRAME 192 /* with all that it saves around its own compiler */

struct method {
    const char *qualified, *name; /* "Cart#total", and the end of that */
};

static const struct ruby_layout *find_layout(const char *version)
{
    const struct ruby_layout *found = NULL;
    char *end;
    unsigned long major = strtoul(version, &end, 10);
    unsigned long minor = strtoul(end + (*end == '.'), &end, 10);
    unsigned long patch = strtoul(end + (*end == '.'), NULL, 10);

    for (const struct ruby_layout *layout = ruby_layouts; layout->major; layout++)
        if (layout->major == major && layout->minor == minor && layout->patch <= patch)
            found = layout;
    return found;
}

/* Complex is among the last classes to be made. Reading its name tries the layout. */
static enum attachment attach(struct runtime_process *process)
{
    struct ruby *ruby = process->state;
    uint64_t variable = runtime_symbol(process, "rb_cComplex");
    uint64_t class = runtime_word(process, variable);
    AUTO(buffer) struct buffer name = {0};

    ruby->code_end = runtime_symbol(process, "ruby_version"); /* constants follow the code */
    if (variable && !class)
        return ATTACH_LATER;
    runtime_read_text(process, ruby->code_end, process->version, sizeof(process->version));
    ruby->layout = find_layout(process->version);
    if (!ruby->layout || !ruby_find_globals(process, variable))
        return ATTACH_UNKNOWN_VERSION;
    ruby_read_owner(process, class, &name);
    return text_equal(buffer_text(&name), "Complex#") ? ATTACH_DONE : ATTACH_UNKNOWN_VERSION;
}

/* 0 if that is no longer the method of the capture. Each definition has a serial number. */
static uint64_t definition_of(struct runtime_process *process, uint64_t entry, uint32_t serial)
{
    uint64_t definition = runtime_word(process, entry + RUBY_METHOD_DEFINITION);

    return (ruby_flags(process, entry) & RUBY_MEMO_MASK) == RUBY_MEMO_METHOD &&
                   runtime_number(process, definition + process->capture.ruby.offsets.method_serial,
                                  sizeof(serial)) == serial
               ? definition
               : 0;
}

static const struct method *read_method(struct runtime_process *process, uint64_t entry,
                                        uint32_t serial)
{
    const struct ruby_layout *layout = ((struct ruby *)process->state)->layout;
    uint64_t key = runtime_key(RUBY_METHODS, entry, serial);
    struct method *method = map_get(&process->cache, key);
    AUTO(buffer) struct buffer text = {0};

    if (method)
        return method;

    uint64_t definition = definition_of(process, entry, serial);
    const char *name =
        definition ? ruby_symbol(process, runtime_word(process, definition + layout->method_name))
                   : NULL;

    if (!name)
        return NULL;
    ruby_read_owner(process, runtime_word(process, entry + RUBY_METHOD_OWNER), &text);
    if (definition_of(process, entry, serial) != definition)
        return NULL;
    buffer_printf(&text, "%s", name);
    method = runtime_add_entry(process, key, sizeof(*method));
    *method = (struct method){
        memcpy(runtime_allocate(process, text.size + 1), text.bytes, text.size), name};
    return method;
}

static bool is_as_captured(struct runtime_process *process, struct capture_record record,
                           struct capture_record method)
{
    if (record.cookie == RUBY_COOKIE_OF_METHOD)
        return definition_of(process, method.object, method.cookie);
    return record.cookie && record.cookie == runtime_cookie(process, record.object);
}

static const struct ruby_iseq *read_iseq(struct runtime_process *process,
                                         struct capture_record record, struct capture_record method)
{
    uint64_t key = runtime_key(
        RUBY_ISEQS, record.object,
        record.cookie == RUBY_COOKIE_OF_METHOD ? (uint64_t)method.cookie << 32 : record.cookie);
    const struct ruby_iseq **known = map_get(&process->cache, key), *iseq;

    if (known)
        return *known;
    if (!is_as_captured(process, record, method) ||
        !(iseq = ruby_iseq_read(process, record.object)) ||
        !is_as_captured(process, record, method))
        return NULL;
    known = runtime_add_entry(process, key, sizeof(*known));
    return *known = iseq;
}

/* As Ruby 3.4's backtraces have it, but for a block that define_method has made a method. */
static uint32_t name_frame(struct runtime_process *process, struct capture_record record,
                           struct capture_record context)
{
    bool is_body = context.object & RUBY_IS_METHODS_BODY;

    context.object &= ~(uint64_t)RUBY_IS_METHODS_BODY;

    const struct method *method =
        context.object ? read_method(process, context.object, context.cookie) : NULL;
    const struct ruby_iseq *iseq = record.object ? read_iseq(process, record, context) : NULL;
    bool is_within = method && iseq && text_equal(iseq->label + iseq->base_label, method->name);

    if (((context.object || is_body) && !method) || (record.object && !iseq) ||
        (iseq && record.cookie == RUBY_COOKIE_OF_METHOD && !is_within))
        return NO_SOURCE;

    AUTO_FREE char *name =
        is_body     ? text_copy(method->qualified)
        : is_within ? text_format("%.*s%s", (int)iseq->base_label, iseq->label, method->qualified)
                    : text_copy(iseq ? iseq->label : "");

    return runtime_source(process, source_frames_add_text(process->sources, name),
                          iseq ? iseq->file : 0, iseq ? ruby_iseq_line(iseq, record.position) : 0);
}

static uint32_t describe(struct runtime_process *process, struct capture_record record,
                         const struct capture_record *context)
{
    uint64_t key =
        runtime_key(RUBY_FRAMES, runtime_key(context->cookie, context->object, record.object),
                    (uint64_t)record.cookie << 32 | record.position);
    uint32_t *known = map_get(&process->cache, key);

    if (known)
        return *known;

    uint32_t source = name_frame(process, record, *context);

    if (source == NO_SOURCE)
        return runtime_unknown_source(process);
    known = runtime_add_entry(process, key, sizeof(*known));
    return *known = source;
}

static bool is_return_to_runtime(struct runtime_process *process, uint64_t address)
{
    uint64_t key = runtime_key(RUBY_RETURNS, address, 0);

    if (((struct ruby *)process->state)->code_end - address > LARGEST_CODE)
        return false;

    bool *known = map_get(&process->cache, key);

    if (!known) {
        known = runtime_add_entry(process, key, sizeof(*known));
        *known = !process->target.is_generated_code(process->target.context, address) &&
                 runtime_follows_call(process, address);
    }
    return *known;
}

static bool step_by_size(struct runtime_process *process, struct runtime_step *step, int32_t size)
{
    struct rule rule = rule_of_size(size);

    if (runtime_step_register(step, REGISTER_FP) !=
        runtime_step_register(step, REGISTER_SP) + size - 16)
        rule.fp_offset = 0;
    return runtime_step_by_rule(step, rule) && is_return_to_runtime(process, step->caller.ip);
}

/*
 * All the methods that YJIT runs in one entry share one C frame. On x86-64 that has no frame
 * pointer, and is of another size only for a moment, or beneath YJIT's own stubs.
 */
static enum step_outcome step(struct runtime_process *process, struct runtime_step *step)
{
    if (!step->is_generated)
        return STEP_NOT_OURS;

    bool is_found = HAS_LINK_REGISTER ? runtime_step_by_rule(step, RULE_OF_FRAME_RECORD) &&
                                            is_return_to_runtime(process, step->caller.ip)
                                      : step_by_size(process, step, YJIT_FRAME);

    for (int32_t size = 8; !HAS_LINK_REGISTER && !is_found && size <= LARGEST_YJIT_FRAME; size += 8)
        is_found = step_by_size(process, step, size);
    if (!is_found)
        return STEP_NOT_OURS;
    runtime_step_add(step, runtime_own_source(process, "[YJIT]"));
    return STEP_TO_CALLER;
}

/* The thread whose fiber's machine stack starts nearest above. */
static uint64_t find_thread_pointer(struct runtime_process *process, uint64_t sp,
                                    UNUSED bool is_main)
{
    const struct ruby_layout *layout = ((struct ruby *)process->state)->layout;
    const struct ruby_settings *ruby = &process->capture.ruby;
    uint64_t nearest = sp + LARGEST_STACK, found = 0;
    size_t seen = 0;

    for (uint64_t ractor = runtime_word(process, ruby->ractors);
         ractor && ractor != ruby->ractors && seen++ < THREAD_LIMIT;
         ractor = runtime_word(process, ractor)) {
        uint64_t head = ractor + ruby->ractor_threads;

        for (uint64_t thread = runtime_word(process, head);
             thread && thread != head && seen++ < THREAD_LIMIT;
             thread = runtime_word(process, thread)) {
            uint64_t context = runtime_word(process, thread + ruby->offsets.thread_context);
            uint64_t start = runtime_word(process, context + layout->context_machine_stack);

            if (start > sp && start < nearest) {
                nearest = start;
                found = thread;
            }
        }
    }
    if (found && ruby->offsets.thread_native)
        found = runtime_word(process, found + ruby->offsets.thread_native);
    return found ? runtime_word(process, found + ruby->offsets.thread_id) : 0;
}

static const struct role_pattern function_roles[] = {
    {"vm_exec_core*", ROLE_INTERPRETER},
    {"gc_start*", ROLE_COLLECTOR},
    {"gc_marks*", ROLE_COLLECTOR},
    {"gc_sweep*", ROLE_COLLECTOR},
    {"rb_iseq_compile_node*", ROLE_COMPILER},
    {"pm_iseq_compile_node*", ROLE_COMPILER},
    {"pm_parse", ROLE_COMPILER},
    {"*ruby_yyparse*", ROLE_COMPILER},
    {"rb_yjit_iseq_gen_entry_point", ROLE_COMPILER},
    {"*branch_stub_hit*", ROLE_COMPILER},
    {NULL, ROLE_OWN},
};

const struct runtime ruby_runtime = {
    .name = "Ruby",
    .language = "Ruby",
    .versions = "the release builds of 3.1 to 4.0",
    .symbol = "ruby_version",
    .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_RUBY,
    .state_size = sizeof(struct ruby),
    .function_roles = function_roles,
    .attach = attach,
    .step = step,
    .describe = describe,
    .find_thread_pointer = find_thread_pointer,
};
