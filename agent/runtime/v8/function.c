#include "agent/runtime/v8/function.h"

#include "common/clock.h"
#include "common/text.h"

#define SHARED_DATA 8
#define INTERPRETER_DATA_BYTECODE 8
#define BYTECODE_POINTERS 40 /* its length, constants and tables lie within so many bytes */
#define SCRIPT_SOURCE 8
#define SCRIPT_NAME 16
#define SCRIPT_FIRST_LINE 24
#define SCRIPT_NUMBER 64
#define SCOPE_LOCAL_COUNT 24
#define INLINE_NAME_LIMIT 75 /* a scope with so many locals keeps their names in a table */
#define SOURCE_LIMIT (64 * MIB)
#define SOURCE_BLOCK (32 * KIB)
#define LINE_LIMIT (1 << 20)
#define MOVE_LIMIT 3

static void count_lines(struct runtime_process *process, uint64_t address, struct js_script *script)
{
    uint64_t string = v8_field(process, address, SCRIPT_SOURCE);
    AUTO(array) ARRAY(uint32_t) ends = {0};
    AUTO(buffer) struct buffer room = {0};
    struct v8_characters source;

    if (!v8_find_characters(process, string, &source) || source.length > SOURCE_LIMIT)
        return;
    for (uint32_t at = 0; at < source.length;) {
        uint64_t size = MIN(source.length - at, SOURCE_BLOCK) * source.width;
        struct cursor block =
            runtime_load(process, source.address + (uint64_t)at * source.width, size, &room);

        if (block.failed || ends.count > LINE_LIMIT)
            return;
        for (const uint8_t *next = block.bytes;
             (next = memchr(next, '\n', block.bytes + size - next)); next++)
            if (source.width == 1 || ((next - block.bytes) % 2 == 0 && !next[1]))
                ARRAY_PUSH(&ends, at + (next - block.bytes) / source.width);
        at += size / source.width;
    }
    ARRAY_PUSH(&ends, UINT32_MAX);
    if (string != v8_field(process, address, SCRIPT_SOURCE))
        return; /* it moved meanwhile */
    script->line_ends =
        (uint32_t *)runtime_keep(process, cursor_over(ends.items, ends.count * sizeof(uint32_t)))
            .bytes;
    script->line_count = ends.count;
}

/* Had the string moved meanwhile, any other of the program's could be in its place. */
static bool append_name(struct runtime_process *process, uint64_t object, uint64_t offset,
                        struct buffer *name)
{
    uint64_t string = v8_field(process, object, offset);
    bool is_read =
        v8_append_string(process, string, name) && string == v8_field(process, object, offset);

    name->size = is_read ? name->size : 0;
    return is_read;
}

/* A URL can hold a query, or the whole module, and so anything that the program has. */
static const char *path_of(char *name)
{
    name[strcspn(name, text_starts_with(name, "data:") ? ";," : "?")] = '\0';
    return text_starts_with(name, "file:///") ? name + strlen("file://") : name;
}

static const struct js_script *script_at(struct runtime_process *process, uint64_t address)
{
    uint64_t key = runtime_key(V8_SCRIPTS, address, v8_field(process, address, SCRIPT_NUMBER));
    struct js_script *script = map_get(&process->cache, key);
    AUTO(buffer) struct buffer name = {0};

    if (script)
        return script;
    script = runtime_add_entry(process, key, sizeof(*script));
    if (append_name(process, address, SCRIPT_NAME, &name))
        script->file = source_frames_add_text(process->sources, path_of(buffer_text(&name)));
    script->first_line = (uint32_t)v8_integer(v8_field(process, address, SCRIPT_FIRST_LINE)) + 1;
    count_lines(process, address, script);
    return script;
}

static uint32_t line_of(const struct js_script *script, uint32_t offset)
{
    size_t low = 0, high = script->line_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (script->line_ends[middle] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return script->line_count ? script->first_line + low : 0;
}

/* Up to V8 11, a debugger puts its own data in the script's place, with the script in that. */
static uint64_t script_of(struct runtime_process *process, uint64_t shared)
{
    uint64_t script = v8_field(process, shared, v8_of(process)->layout->shared_script);

    if (v8_is(process, script, V8_SCRIPT))
        return script;
    script = v8_field(process, script, 24);
    return v8_is(process, script, V8_SCRIPT) ? script : 0;
}

uint64_t js_identity(struct runtime_process *process, uint64_t shared)
{
    uint64_t script = v8_is(process, shared, V8_SHARED) ? script_of(process, shared) : 0;

    if (!script)
        return 0;
    return v8_field(process, script, SCRIPT_NUMBER) >> 32 << 32 |
           (uint32_t)v8_field(process, shared, v8_of(process)->layout->shared_number);
}

/*
 * A function that has run has a ScopeInfo. After the names and kinds of its locals come its own
 * name, a number, the name that V8 inferred for it, and up to V8 12 where it starts.
 */
static uint32_t read_scope(struct runtime_process *process, uint64_t scope, struct buffer *name)
{
    const struct v8_layout *layout = v8_of(process)->layout;
    uint64_t locals = (uint32_t)v8_integer(v8_field(process, scope, SCOPE_LOCAL_COUNT));
    uint64_t own = layout->scope_locals +
                   (locals + (locals < INLINE_NAME_LIMIT ? locals : 1)) * sizeof(uint64_t);

    if (append_name(process, scope, own, name) && !name->size)
        append_name(process, scope, own + 2 * sizeof(uint64_t), name);
    return v8_integer(v8_field(process, scope, layout->scope_start ?: own + 3 * sizeof(uint64_t)));
}

const struct js_function *js_function_at(struct runtime_process *process, uint64_t shared)
{
    struct js_function now = {.identity = js_identity(process, shared)};
    uint64_t key = runtime_key(V8_FUNCTIONS, shared, now.identity);
    struct js_function *function = map_get(&process->cache, key);
    AUTO(buffer) struct buffer name = {0};

    if (function || !now.identity)
        return function;

    uint64_t scope = v8_field(process, shared, v8_of(process)->layout->shared_name);
    bool is_top_level = (uint32_t)now.identity == 0;

    now.script = script_at(process, script_of(process, shared));
    if (!is_top_level && !v8_is(process, scope, V8_SCOPE))
        return NULL;
    if (!is_top_level)
        now.start = read_scope(process, scope, &name);
    /* A file has many without a name, and their lines keep them apart. */
    if (!name.size)
        buffer_printf(&name, "(anonymous:%u)", line_of(now.script, now.start));
    if (js_identity(process, shared) != now.identity ||
        scope != v8_field(process, shared, v8_of(process)->layout->shared_name))
        return NULL;
    now.name = source_frames_add_text(process->sources, buffer_text(&name));
    function = runtime_add_entry(process, key, sizeof(now));
    *function = now;
    return function;
}

/* Until its old place is used again, an object that has moved has its new address for a map. */
uint64_t js_shared_of(struct runtime_process *process, uint64_t closure)
{
    for (int moves = 0; moves < MOVE_LIMIT && v8_is_object(closure); moves++) {
        uint64_t map = v8_field(process, closure, 0);

        if (v8_is_object(map))
            return v8_map_is(process, map, V8_FUNCTION)
                       ? v8_field(process, closure, v8_of(process)->layout->function_shared)
                       : 0;
        closure = map + 1;
    }
    return 0;
}

/* Baseline code takes the bytecode's place, and has it where other code has its data to deoptimize.
 */
static bool has_bytecode(struct runtime_process *process, uint64_t shared, uint64_t bytecode)
{
    uint64_t data = v8_field(process, shared, SHARED_DATA);

    if (data != bytecode && v8_is(process, data, V8_CODE))
        data = v8_field(process, data, v8_of(process)->layout->code_deopt);
    if (data != bytecode && v8_is(process, data, V8_INTERPRETER_DATA))
        data = v8_field(process, data, INTERPRETER_DATA_BYTECODE);
    return data == bytecode;
}

static bool looks_unchanged(struct runtime_process *process, struct js_bytecode *known,
                            uint64_t address, int64_t time)
{
    if (time <= known->checked_at)
        return true;

    int64_t now = clock_monotonic();

    if (v8_hash(process, address, BYTECODE_POINTERS) != known->header)
        return false;
    known->checked_at = now;
    return true;
}

/* For when the closure has moved on, as young objects soon do. */
static bool is_still_its_functions(struct runtime_process *process, const struct js_bytecode *known,
                                   uint64_t address)
{
    return known->function->script->file && has_bytecode(process, known->shared, address) &&
           js_identity(process, known->shared) == known->function->identity;
}

static struct js_bytecode *add_bytecode(struct runtime_process *process, uint64_t address,
                                        const struct js_function *function)
{
    uint64_t table = v8_field(process, address, v8_of(process)->layout->bytecode_positions);
    struct js_bytecode *added =
        runtime_add_entry(process, runtime_key(V8_BYTECODES, address, 0), sizeof(*added));

    added->function = function;
    added->header = v8_hash(process, address, BYTECODE_POINTERS);
    added->positions = v8_keep_bytes(process, table);
    added->lifetime = js_lifetime_begin(process, address);
    return added;
}

/*
 * A closure that leads to the frame's bytecode nearly proves its name. But a program that makes
 * functions from text, over and over, may put both just where those of an earlier one were.
 */
static struct js_bytecode *find_by_closure(struct runtime_process *process, uint64_t address,
                                           uint64_t closure, struct js_bytecode *known,
                                           int64_t time)
{
    int64_t now = clock_monotonic();
    uint64_t shared = js_shared_of(process, closure);
    const struct js_function *function =
        has_bytecode(process, shared, address) ? js_function_at(process, shared) : NULL;

    if (!function)
        return known && is_still_its_functions(process, known, address) ? known : NULL;

    struct js_bytecode *found = known && known->function->identity == function->identity
                                    ? known
                                    : add_bytecode(process, address, function);

    found->shared = shared;
    found->closure = closure;
    found->closure_read_at = now;
    if (function->script->file && js_lifetime_is_unwatched(&found->lifetime, time))
        found->lifetime.trusted_from = MIN(found->lifetime.trusted_from, time);
    return found;
}

const struct js_bytecode *js_bytecode_at(struct runtime_process *process, uint64_t address,
                                         uint64_t closure, const struct runtime_step *step)
{
    struct js_bytecode *known = map_get(&process->cache, runtime_key(V8_BYTECODES, address, 0));

    if (known && !looks_unchanged(process, known, address, step->time))
        known = NULL;
    if (!known || !(js_lifetime_reaches(process, &known->lifetime, step->time) ||
                    (closure == known->closure && step->time <= known->closure_read_at)))
        known = find_by_closure(process, address, closure, known, step->time);
    return known && js_lifetime_covers(&known->lifetime, step) ? known : NULL;
}

static uint64_t read_zigzag(struct cursor *table)
{
    uint64_t number = cursor_uleb(table);

    return number >> 1 ^ -(number & 1);
}

/* Pairs of steps, in the code and in the position. The first's sign tells statements from the rest.
 */
uint64_t js_position_at(struct cursor table, int64_t code_offset)
{
    uint64_t position = 0;

    for (int64_t offset = 0; cursor_left(&table);) {
        int32_t step = (int32_t)read_zigzag(&table);

        offset += step < 0 ? ~step : step;
        if (offset > code_offset)
            break;
        position += read_zigzag(&table);
    }
    return position;
}

int32_t js_position_inlining(uint64_t position)
{
    return (uint16_t)(position >> 31) - 1;
}

/* One with the lowest bit set is in V8's own source. */
uint32_t js_source(struct runtime_process *process, const struct js_function *function,
                   uint64_t position)
{
    uint32_t offset = position % 2 ? 0 : position >> 1 & ((1 << 30) - 1);

    return runtime_source(process, function->name, function->script->file,
                          line_of(function->script, offset ? offset - 1 : function->start));
}
