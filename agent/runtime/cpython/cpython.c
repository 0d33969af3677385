/* CPython's frames are on its heap. capture.h lists them at the sample, and this names
 * them. */
#include "agent/runtime/cpython/line_table.h"
#include "agent/runtime/cpython/objects.h"
#include "common/text.h"

#include <stdio.h>

#define THREAD_LIMIT 4096
#define LARGEST_THREAD_STACK (256 * MIB)

enum {
    CODE_OBJECTS,
    POSITIONS
};

struct code_object {
    uint32_t name, file, first_line;
    bool is_hidden;
    struct cursor lines;
};

/* 0 if it is older than any that is known. Only from 3.11 does it tell its own version. */
static uint32_t read_version(struct runtime_process *process)
{
    static const struct {
        const char *symbol;
        uint32_t minor;
    } newest[] = {{"Py_NewRef", 10}, {"PyCMethod_New", 9}, {"Py_BytesMain", 8}};

    TABLE_EACH (mark, newest)
        if (runtime_symbol(process, mark->symbol)) {
            snprintf(process->version, sizeof(process->version), "3.%u", mark->minor);
            return mark->minor;
        }
    return 0;
}

static enum attachment find_layout(struct runtime_process *process, uint64_t runtime)
{
    uint64_t symbol = runtime_symbol(process, "Py_Version");
    uint32_t version = runtime_number(process, symbol, sizeof(version));
    uint32_t minor = symbol ? (uint8_t)(version >> 16) : read_version(process);
    const struct cpython_layout *layout = cpython_layouts;
    struct {
        char cookie[8];
        uint64_t version, is_free_threaded;
    } published;

    if (symbol && version >> 24 != 3)
        return ATTACH_LATER; /* the loader has not mapped all of the file yet */
    if (symbol)
        snprintf(process->version, sizeof(process->version), "3.%u.%u", minor,
                 (uint8_t)(version >> 8));
    while (layout->minor && layout->minor != minor)
        layout++;
    if (!layout->minor || !runtime)
        return ATTACH_UNKNOWN_VERSION;
    runtime_read(process, runtime, &published, sizeof(published));
    if (layout->is_published && memcmp(published.cookie, "xdebugpy", sizeof(published.cookie)) != 0)
        return ATTACH_LATER;
    if (layout->is_published && published.is_free_threaded)
        return ATTACH_UNKNOWN_VERSION;
    ((struct cpython *)process->state)->layout = layout;
    return ATTACH_PARTLY;
}

static struct cpython_moving_offsets find_moving_offsets(struct runtime_process *process,
                                                         const struct cpython_layout *layout,
                                                         uint64_t runtime)
{
    uint16_t offsets[sizeof(layout->moving) / sizeof(uint16_t)];
    struct cpython_moving_offsets found;

    memcpy(offsets, &layout->moving, sizeof(offsets));
    if (layout->is_published)
        TABLE_EACH (offset, offsets)
            *offset = runtime_word(process, runtime + *offset);
    memcpy(&found, offsets, sizeof(found));
    return found;
}

static enum attachment attach(struct runtime_process *process)
{
    uint64_t runtime = runtime_symbol(process, "_PyRuntime");
    enum attachment outcome = find_layout(process, runtime);

    if (outcome != ATTACH_PARTLY)
        return outcome;

    const struct cpython_layout *layout = ((struct cpython *)process->state)->layout;
    struct cpython_moving_offsets moving = find_moving_offsets(process, layout, runtime);
    struct cpython_settings *settings = &process->capture.cpython;

    process->capture.kind = CAPTURE_CPYTHON;
    *settings =
        (struct cpython_settings){runtime + moving.interpreters, .offsets = layout->offsets};
    settings->offsets.interpreter_next = moving.interpreter_next;
    settings->offsets.interpreter_threads = moving.interpreter_threads;
    settings->offsets.thread_next = moving.thread_next;
    settings->offsets.thread_id = moving.thread_id;
    settings->offsets.thread_frame = moving.thread_frame;

    uint64_t interpreter = runtime_word(process, settings->interpreters);
    uint64_t collector = (layout->minor == 8 ? runtime : interpreter) + moving.collector;
    uint64_t first = layout->collector_first_generation;

    if (!interpreter || (first && runtime_word(process, collector + first) - collector >= first))
        return ATTACH_PARTLY;
    settings->collecting = collector + moving.collector_is_running;
    settings->gil_holder = (layout->minor <= 11 ? runtime : interpreter) + moving.gil_holder;
    return ATTACH_DONE;
}

static bool is_as_captured(struct runtime_process *process, struct capture_record record)
{
    return record.cookie && python_is(process, record.object, TYPE_CODE) &&
           record.cookie == runtime_cookie(process, record.object);
}

static bool read_name(struct runtime_process *process, uint64_t code, uint64_t globals,
                      struct buffer *name)
{
    const struct cpython_offsets *at = &process->capture.cpython.offsets;
    uint64_t text = runtime_word(process, code + (at->code_qualified_name ?: at->code_name));
    AUTO(buffer) struct buffer qualified = {0};

    if (!python_read_text(process, text, name))
        return false;
    /* A program may have put anything in a function's attribute. */
    if (!at->code_qualified_name && *buffer_text(name) != '<' &&
        python_read_text(process, python_find_method(process, globals, code, text), &qualified) &&
        text_ends_with(buffer_text(&qualified), buffer_text(name))) {
        name->size = 0;
        buffer_append(name, qualified.bytes, qualified.size);
    }
    return true;
}

/* NULL if it has been freed since the sample. */
static const struct code_object *read_code(struct runtime_process *process,
                                           struct capture_record record, uint64_t globals)
{
    const struct cpython_layout *layout = ((struct cpython *)process->state)->layout;
    uint64_t key = runtime_key(CODE_OBJECTS, record.object, record.cookie), object = record.object;
    struct code_object *code = map_get(&process->cache, key);
    AUTO(buffer) struct buffer name = {0};
    AUTO(buffer) struct buffer file = {0};
    AUTO(buffer) struct buffer room = {0};

    if (code || !is_as_captured(process, record))
        return code;

    uint32_t first_line =
        runtime_number(process, object + layout->offsets.code_first_line, sizeof(first_line));
    struct cursor table = python_read_bytes(
        process, runtime_word(process, object + layout->offsets.code_lines), &room);

    if (!read_name(process, object, globals, &name) ||
        !python_read_text(process, runtime_word(process, object + layout->offsets.code_file),
                          &file) ||
        !is_as_captured(process, record))
        return NULL;
    code = runtime_add_entry(process, key, sizeof(*code));
    *code = (struct code_object){
        .name = source_frames_add_text(process->sources, buffer_text(&name)),
        .file = source_frames_add_text(process->sources, buffer_text(&file)),
        .first_line = first_line,
        /* From 3.13 there is a frame of this beneath each __init__, which has no table. */
        .is_hidden = text_equal(buffer_text(&name), "__init__") &&
                     text_equal(buffer_text(&file), "__init__"),
        .lines = runtime_keep(process, table),
    };
    return code;
}

static uint32_t describe(struct runtime_process *process, struct capture_record record,
                         const struct capture_record *context)
{
    uint64_t key =
        runtime_key(POSITIONS, record.object, (uint64_t)record.cookie << 32 | record.position);
    uint32_t *source = map_get(&process->cache, key);

    if (source)
        return *source;

    const struct code_object *code = read_code(process, record, context->object);

    if (!code)
        return runtime_unknown_source(process);

    uint32_t line = python_line_at(code->lines, ((struct cpython *)process->state)->layout->minor,
                                   code->first_line, record.position);

    source = runtime_add_entry(process, key, sizeof(*source));
    return *source =
               code->is_hidden ? NO_SOURCE : runtime_source(process, code->name, code->file, line);
}

/* A thread's block lies just above its stack. Only the first thread's does not, and it is listed
 * last. */
static uint64_t find_thread_pointer(struct runtime_process *process, uint64_t sp, bool is_main)
{
    const struct cpython_settings *python = &process->capture.cpython;
    uint64_t interpreter = runtime_word(process, python->interpreters);
    uint64_t thread = runtime_word(process, interpreter + python->offsets.interpreter_threads);
    uint64_t nearest = sp + LARGEST_THREAD_STACK, last = 0;

    for (size_t seen = 0; thread && seen < THREAD_LIMIT; seen++) {
        last = runtime_word(process, thread + python->offsets.thread_id);
        if (last > sp && last < nearest)
            nearest = last;
        thread = runtime_word(process, thread + python->offsets.thread_next);
    }
    return nearest < sp + LARGEST_THREAD_STACK ? nearest : is_main ? last : 0;
}

static const struct role_pattern function_roles[] = {
    {"_PyEval_EvalFrameDefault*", ROLE_INTERPRETER},
    {"_PyGC_Collect*", ROLE_COLLECTOR},
    {"gc_collect*", ROLE_COLLECTOR},
    {"_PyAST_Compile*", ROLE_COMPILER},
    {"PyAST_CompileObject*", ROLE_COMPILER},
    {"*PyParser_ASTFrom*", ROLE_COMPILER},
    {"*PyPegen_ASTFrom*", ROLE_COMPILER},
    {"Py_CompileString*", ROLE_COMPILER},
    {NULL, ROLE_OWN},
};

const struct runtime cpython_runtime = {
    .name = "CPython",
    .language = "Python",
    .versions = "3.8 to 3.14, with the GIL,",
    .symbol = "_PyEval_EvalFrameDefault",
    .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_PYTHON,
    .state_size = sizeof(struct cpython),
    .function_roles = function_roles,
    .attach = attach,
    .describe = describe,
    .find_thread_pointer = find_thread_pointer,
};
