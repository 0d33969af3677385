/* PHP's frames are on its heap. capture.h lists their strings at the sample, and this reads them.
 */
#include "agent/runtime/php/layout.h"
#include "agent/runtime/runtime.h"
#include "common/text.h"

#include <stdio.h>

#define STRING_LIMIT (16 * KIB)
#define INTERPRETER_SIZE_LIMIT (512 * KIB)

_Static_assert(PHP_TEXT_LIMIT >= RUNTIME_NAME_LIMIT, "a cookie covers all that a name shows");

enum {
    STRINGS,
    FRAMES
};

struct php {
    const struct php_layout *layout;
    uint64_t globals, interpreter;
    uint64_t label; /* in the interpreter's function, past its prologue; or 0 */
};

/* The engine is the first of its own modules. */
static enum attachment attach(struct runtime_process *process)
{
    struct php *php = process->state;
    uint64_t modules = runtime_symbol(process, "module_registry");
    uint64_t core = runtime_word(process, runtime_word(process, modules + PHP_TABLE_BUCKETS));
    uint32_t api = runtime_number(process, core + PHP_MODULE_API, sizeof(api));

    if (!api)
        return modules ? ATTACH_LATER : ATTACH_UNKNOWN_VERSION;
    runtime_read_text(process, runtime_word(process, core + PHP_MODULE_VERSION), process->version,
                      sizeof(process->version));
    for (php->layout = php_layouts; php->layout->api && php->layout->api != api;)
        php->layout++;
    php->globals = runtime_symbol(process, "executor_globals"); /* a thread-safe build has none */
    if (!php->layout->api || !php->globals ||
        runtime_number(process, core + PHP_MODULE_IS_DEBUG, 1))
        return ATTACH_UNKNOWN_VERSION;
    php->interpreter = runtime_symbol(process, "execute_ex");
    process->capture = (struct capture_settings){
        CAPTURE_PHP,
        .php = {php->globals + php->layout->globals_current_frame, php->layout->offsets}};

    /* As GCC builds it, an opcode's handler is a label. Otherwise it is a function of its own. */
    uint64_t handler = runtime_word(process, php->globals + php->layout->globals_exception_opcode);

    php->label = handler - php->interpreter < INTERPRETER_SIZE_LIMIT ? handler : 0;
    return handler ? ATTACH_DONE : ATTACH_PARTLY;
}

/* Bernstein's hash. Its bytes are signed where the machine's are. */
static bool has_hash(struct cursor text, uint64_t hash)
{
    uint64_t sum = 5381;

    while (cursor_left(&text))
        sum = 33 * sum + (char)cursor_u8(&text);
    return !hash || hash == (sum | UINT64_C(1) << 63);
}

static uint64_t cookie_of(struct capture_record record)
{
    return (record.object & ~PHP_ADDRESS_MASK) | record.cookie;
}

/*
 * NULL if other bytes have taken its place. A string is known by its contents, so one that was read
 * in any request serves all later ones, wherever they put it.
 */
static const char *read_string(struct runtime_process *process, struct capture_record record)
{
    uint64_t key = runtime_key(STRINGS, cookie_of(record), 0);
    uint64_t string = record.object & PHP_ADDRESS_MASK;
    char *text = string ? map_get(&process->cache, key) : "";
    AUTO(buffer) struct buffer room = {0};

    if (text)
        return text;

    uint64_t length = runtime_word(process, string + PHP_STRING_LENGTH);
    uint64_t hash = runtime_word(process, string + PHP_STRING_HASH);
    struct cursor bytes =
        runtime_load(process, string + PHP_STRING_TEXT, MIN(length, STRING_LIMIT), &room);
    uint64_t now = runtime_cookie(process, string);

    if (bytes.failed || !record.cookie || !has_hash(bytes, hash) ||
        cookie_of((struct capture_record){now, .cookie = now}) != cookie_of(record) ||
        hash != runtime_word(process, string + PHP_STRING_HASH))
        return NULL;

    size_t size = MIN(bytes.size, RUNTIME_NAME_LIMIT);

    return memcpy(runtime_add_entry(process, key, size + 1), bytes.bytes, size);
}

/* As debug_backtrace() has it. From 8.4 a closure's name already says where it was written. */
static uint32_t add_name(struct runtime_process *process, const char *class, const char *function)
{
    bool has_class = *class && !text_starts_with(function, "{closure:");
    AUTO_FREE char *name = text_format("%s%s%s", has_class ? class : "", has_class ? "::" : "",
                                       *function ? function : "{main}");

    return source_frames_add_text(process->sources, name);
}

static uint32_t describe(struct runtime_process *process, struct capture_record record,
                         const struct capture_record *context)
{
    uint64_t where = runtime_key(FRAMES, cookie_of(context[PHP_CONTEXT_CLASS]),
                                 cookie_of(context[PHP_CONTEXT_FILE]));
    uint64_t key = runtime_key(FRAMES, where + record.position, cookie_of(record));
    uint32_t *source = map_get(&process->cache, key);

    if (source)
        return *source;

    const char *function = read_string(process, record);
    const char *class = read_string(process, context[PHP_CONTEXT_CLASS]);
    const char *file = read_string(process, context[PHP_CONTEXT_FILE]);

    if (!function || !class || !file)
        return runtime_unknown_source(process);
    source = runtime_add_entry(process, key, sizeof(*source));
    return *source =
               runtime_source(process, add_name(process, class, function),
                              source_frames_add_text(process->sources, file), record.position);
}

/* On x86-64 the JIT calls a few stubs of its own, which push nothing but may align the stack. */
static bool step_out_of_stub(struct runtime_process *process, struct runtime_step *step)
{
    uint64_t sp = runtime_step_register(step, REGISTER_SP);
    int32_t size = sp % 16 ? 8 : 16;
    uint64_t caller = runtime_step_word(step, sp + size - 8);

    return !HAS_LINK_REGISTER &&
           process->target.is_generated_code(process->target.context, caller) &&
           runtime_follows_call(process, caller) &&
           runtime_step_by_rule(step, (struct rule){RULE_OFFSETS, REGISTER_SP, false, size, -8, 0});
}

/*
 * Opcache's code, unlike PCRE's, is in shared memory. The interpreter jumps to it, so it runs in
 * the interpreter's C frame. On arm64 it takes more of the stack, but leaves the frame pointer
 * alone.
 */
static enum step_outcome step(struct runtime_process *process, struct runtime_step *step)
{
    const struct php *php = process->state;
    uint64_t fp = runtime_step_register(step, REGISTER_FP);

    if (!step->is_generated || !step->is_shared || !php->label)
        return STEP_NOT_OURS;
    runtime_step_add(step, runtime_own_source(process, "[opcache JIT]"));
    if (!step_out_of_stub(process, step))
        step->caller = (struct caller_state){
            php->label, HAS_LINK_REGISTER ? fp : runtime_step_register(step, REGISTER_SP), fp,
            true};
    return STEP_TO_CALLER;
}

static const struct role_pattern function_roles[] = {
    {"execute_ex*", ROLE_INTERPRETER},        {"zend_gc_collect_cycles*", ROLE_COLLECTOR},
    {"compile_file*", ROLE_COMPILER},         {"compile_string*", ROLE_COMPILER},
    {"zend_optimize_script*", ROLE_COMPILER}, {NULL, ROLE_OWN},
};

const struct runtime php_runtime = {
    .name = "PHP",
    .language = "PHP",
    .versions = "7.4 to 8.2, 8.4 and 8.5, built without thread safety or debugging,",
    .symbol = "zend_execute_ex",
    .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_PHP,
    .state_size = sizeof(struct php),
    .has_shared_code = true,
    .function_roles = function_roles,
    .attach = attach,
    .step = step,
    .describe = describe,
};
