#include "agent/runtime/v8/code.h"

#include "agent/unwind/insn_unwind.h"
#include "common/clock.h"

#define KIND_MASK 15
#define KIND_REGEXP 3
#define HEADER_CODE 8
#define CODE_POINTERS 48 /* its tables and instructions are named within so many bytes */
#define WRAPPED_SHARED 8
#define BYTECODE_LENGTH 8
#define HEADER_ALIGNMENT 16
#define SEARCH_BLOCK 4096
#define SEARCH_LIMIT MIB
#define INLINING_LIMIT 1024
#define INLINING_SIZE 16
#define TRACED_SIZE 80
#define PREFIX_COUNT 2 /* the first bytecodes, which widen the next one */

static uint64_t code_of(struct runtime_process *process, uint64_t start)
{
    const struct v8_layout *layout = v8_of(process)->layout;
    uint64_t header = start - layout->header_size + 1;

    if (!layout->code_start)
        return v8_is(process, header, V8_CODE) ? header : 0;

    uint64_t code = v8_field(process, header, HEADER_CODE);

    return v8_field(process, code, layout->code_start) == start && v8_is(process, code, V8_CODE)
               ? code
               : 0;
}

/* No table leads from an address to its code, so this goes back to the nearest header. */
static uint64_t find_start(struct runtime_process *process, uint64_t pc)
{
    struct v8 *v8 = v8_of(process);
    uint64_t words[SEARCH_BLOCK / sizeof(uint64_t)];

    for (uint64_t block = pc - pc % SEARCH_BLOCK;
         pc - block < SEARCH_LIMIT && runtime_read(process, block, words, sizeof(words));
         block -= SEARCH_BLOCK) {
        for (size_t i = LENGTH(words); i-- > 0;) {
            uint64_t start = block + i * sizeof(*words) + v8->layout->header_size;

            if (start > pc || start % HEADER_ALIGNMENT ||
                (v8->header_map ? words[i] != v8->header_map : !v8_is_object(words[i])))
                continue;
            if (v8_map_is(process, words[i], v8->layout->code_start ? V8_INSTRUCTIONS : V8_CODE)) {
                v8->header_map = words[i];
                return start;
            }
        }
    }
    return 0;
}

static uint64_t shared_of(struct runtime_process *process, uint64_t deopt)
{
    uint64_t shared = v8_element(process, deopt, v8_of(process)->layout->deopt_shared);

    return v8_is(process, shared, V8_SHARED) ? shared : v8_field(process, shared, WRAPPED_SHARED);
}

/* Reads enough to tell it from other code at the same place. Returns the Code, or 0. */
static uint64_t read_outline(struct runtime_process *process, uint64_t start, struct js_code *into)
{
    const struct v8 *v8 = v8_of(process);
    uint64_t code = code_of(process, start),
             deopt = v8_field(process, code, v8->layout->code_deopt);
    uint32_t kind = v8_field(process, code, v8->layout->code_flags) & KIND_MASK;

    *into = (struct js_code){
        .range = {start, start + (uint32_t)v8_field(process, code, v8->layout->code_size)}};
    if (kind > v8->baseline_kind) {
        into->kind = CODE_OPTIMIZED;
        if (v8_is_object(v8_element(process, deopt, v8->layout->deopt_shared)))
            into->identity = v8_element(process, deopt, v8->layout->deopt_shared - 1) + 1;
    } else if (kind == v8->baseline_kind) {
        into->kind = CODE_BASELINE;
        into->identity = into->bytecode = v8_is(process, deopt, V8_INTERPRETER_DATA)
                                              ? v8_field(process, deopt, WRAPPED_SHARED)
                                              : deopt;
    } else if (kind == KIND_REGEXP) {
        into->kind = CODE_REGEXP;
    }
    return code;
}

/* Each is the position of a call, and the number of the literal that it calls; or -1 for itself. */
static void read_inlinings(struct runtime_process *process, uint64_t deopt, struct js_code *code)
{
    const struct v8_layout *layout = v8_of(process)->layout;
    uint64_t literals = v8_element(process, deopt, layout->deopt_literals);
    struct cursor rows =
        v8_keep_bytes(process, v8_element(process, deopt, layout->deopt_inlinings));

    code->function = js_function_at(process, shared_of(process, deopt));
    code->inlining_count = MIN(rows.size / INLINING_SIZE, INLINING_LIMIT);
    code->inlinings = runtime_allocate(process, code->inlining_count * sizeof(*code->inlinings));
    for (size_t i = 0; i < code->inlining_count; i++) {
        uint64_t call = cursor_u64(&rows);
        int32_t literal = (int32_t)cursor_u64(&rows);

        code->inlinings[i] = (struct js_inlining){
            literal < 0 ? code->function
                        : js_function_at(process, v8_element(process, literals, literal)),
            call};
    }
}

/* In V8 10 the Code is the header. */
static uint64_t hash_object(struct runtime_process *process, uint64_t start)
{
    const struct v8_layout *layout = v8_of(process)->layout;
    uint64_t header = start - layout->header_size + 1;

    return v8_hash(process, layout->code_start ? v8_field(process, header, HEADER_CODE) : header,
                   CODE_POINTERS);
}

static bool is_current(struct runtime_process *process, struct js_code *code, int64_t time)
{
    if (!code->is_gone && time > code->checked_at) {
        bool is_alive = js_lifetime_reaches(process, &code->lifetime, time);
        /* Since the count was read, code that looks the same may have taken its place. */
        int64_t until = is_alive ? js_lifetime_checked_at(&code->lifetime) : clock_monotonic();
        uint64_t hash = hash_object(process, code->range.start);
        struct js_code outline;

        /* Code that is deoptimized runs on for a while, without the data that names it. */
        if (!is_alive || hash != code->object_hash)
            code->is_gone = !read_outline(process, code->range.start, &outline) ||
                            outline.kind != code->kind || outline.range.end != code->range.end ||
                            (outline.identity != code->identity && (outline.identity || !is_alive));
        code->object_hash = hash;
        code->checked_at = code->is_gone ? code->checked_at : until;
    }
    return time <= code->checked_at;
}

static struct js_code *find_code(struct runtime_process *process, uint64_t pc, int64_t time)
{
    const struct v8_layout *layout = v8_of(process)->layout;
    uint64_t page_key = runtime_key(V8_NOT_CODE, pc / SEARCH_BLOCK, 0);
    int64_t *searched_at = map_get(&process->cache, page_key), now = clock_monotonic();

    if (searched_at && now - *searched_at < SECOND)
        return NULL;

    uint64_t start = find_start(process, pc), key = runtime_key(V8_CODES, start, 0);
    struct js_code *known = map_get(&process->cache, key), code;

    if (!start) {
        *(searched_at ?: (int64_t *)runtime_add_entry(process, page_key, sizeof(now))) = now;
        return NULL;
    }
    if (known && is_current(process, known, time))
        return known;

    uint64_t object = read_outline(process, start, &code);

    if (!object || !range_holds(code.range, pc))
        return NULL;
    code.object_hash = hash_object(process, start);
    code.checked_at = now;
    if (code.kind >= CODE_BASELINE)
        code.positions = v8_keep_bytes(process, v8_field(process, object, layout->code_positions));
    if (code.kind == CODE_OPTIMIZED)
        read_inlinings(process, v8_field(process, object, layout->code_deopt), &code);
    code.lifetime = js_lifetime_begin(process, start);
    known = runtime_add_entry(process, key, sizeof(code));
    *known = code;
    return known;
}

bool js_code_is_from_files(const struct js_code *code)
{
    for (size_t i = 0; i < code->inlining_count; i++)
        if (code->inlinings[i].function && !code->inlinings[i].function->script->file)
            return false;
    return code->function->script->file;
}

static void add_inlined(struct runtime_process *process, const struct js_code *code, int64_t offset,
                        struct runtime_step *found)
{
    uint64_t position = js_position_at(code->positions, offset);

    if (!code->positions.size) { /* Maglev keeps none */
        runtime_step_add(
            found, runtime_source(process, code->function->name, code->function->script->file, 0));
        return;
    }
    for (size_t number; (number = js_position_inlining(position)) < code->inlining_count &&
                        found->count < STEP_FRAME_LIMIT;) {
        const struct js_inlining *inlining = &code->inlinings[number];

        /* Builtins, such as Array's map, are inlined too. */
        if (inlining->function)
            runtime_step_add(found, js_source(process, inlining->function, position));
        else
            runtime_step_add(found, runtime_own_source(process, "[inlined builtin]"));
        position = inlining->call;
    }
    runtime_step_add(found, js_source(process, code->function,
                                      js_position_inlining(position) < 0 ? position : 0));
}

/* The table has the length of the prologue's instructions, and then of each bytecode's. -1 is the
 * first. */
static int32_t find_bytecode(struct runtime_process *process, const struct js_code *code,
                             uint64_t offset)
{
    const struct v8 *v8 = v8_of(process);
    uint64_t length = (uint32_t)v8_integer(v8_field(process, code->bytecode, BYTECODE_LENGTH));
    AUTO(buffer) struct buffer room = {0};
    struct cursor table = code->positions;
    struct cursor bytecode =
        runtime_load(process, code->bytecode - 1 + v8->layout->bytecode_start, length, &room);
    size_t kinds = v8->layout->bytecode_sizes / 3; /* for each width of operands */
    uint64_t end = cursor_uleb(&table);

    if (offset < end)
        return -1;
    while ((end += cursor_uleb(&table)) <= offset && !table.failed && !bytecode.failed) {
        size_t first = cursor_u8(&bytecode), width = first < PREFIX_COUNT ? first + 1 : 0;
        size_t kind = width ? cursor_u8(&bytecode) : first;

        cursor_take(&bytecode,
                    kind < kinds ? v8->bytecode_sizes[width * kinds + kind] - 1U : UINT64_MAX);
    }
    return table.failed || bytecode.failed ? 0 : (int32_t)bytecode.at;
}

static struct rule rule_when_interrupted(struct runtime_process *process, uint64_t pc)
{
    AUTO(buffer) struct buffer room = {0};
    struct cursor code = runtime_load(process, pc, TRACED_SIZE, &room);
    struct prologue left = insn_read_prologue(code);

    if (left.sets_fp)
        return left.saves_fp ? RULE_OF_NO_FRAME : rule_of_size(16 - left.growth);

    struct rule rule = insn_trace_within(code);

    return rule.kind && rule.base == REGISTER_SP ? rule : RULE_OF_FRAME_RECORD;
}

struct rule js_rule_in_builtin(struct runtime_process *process, uint64_t pc)
{
    uint64_t key = runtime_key(V8_BUILTINS, pc, 0);
    struct rule *rule = map_get(&process->cache, key);

    if (!rule) {
        rule = runtime_add_entry(process, key, sizeof(*rule));
        *rule = rule_when_interrupted(process, pc);
    }
    return *rule;
}

const struct js_site *js_site_at(struct runtime_process *process, uint64_t pc, bool is_call,
                                 int64_t time)
{
    uint64_t key = runtime_key(V8_SITES, pc, is_call);
    struct js_site *kept = map_get(&process->cache, key);

    if (kept && is_current(process, kept->code, time))
        return kept;

    struct js_site site = {find_code(process, pc - is_call, time), RULE_OF_FRAME_RECORD, 0, 0};
    struct runtime_step found = {0};

    if (!site.code || !range_holds(site.code->range, pc - is_call))
        return NULL;
    if (site.code->function)
        add_inlined(process, site.code, (int64_t)(pc - is_call - site.code->range.start), &found);
    if (site.code->kind == CODE_BASELINE)
        site.bytecode_offset =
            find_bytecode(process, site.code, pc - is_call - site.code->range.start);
    if (!is_call)
        site.rule =
            site.bytecode_offset < 0 ? RULE_OF_NO_FRAME : rule_when_interrupted(process, pc);
    site.count = found.count;
    kept = runtime_add_entry(process, key, sizeof(site) + found.count * sizeof(*found.sources));
    *kept = site;
    memcpy(kept->sources, found.sources, found.count * sizeof(*found.sources));
    return kept;
}
