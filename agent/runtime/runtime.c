#include "agent/runtime/runtime.h"

#include "common/hash.h"
#include "common/text.h"

#include <utf8proc.h>

#define LOAD_LIMIT MIB
#define STACK_LOAD_LIMIT (160 * MIB) /* counting the lines of a large script takes most */
#define MEMORY_LIMIT (32 * MIB)
#define BLOCK_SIZE (16 * KIB)
#define SMALLEST_PAGE 4096

const struct runtime *const runtimes[RUNTIME_COUNT] = {
    &cpython_runtime, &hotspot_runtime, &v8_runtime, &dotnet_runtime, &php_runtime, &ruby_runtime,
};

void runtime_process_start(struct runtime_process *process, const struct runtime *runtime,
                           struct target_access target, struct source_frames *sources)
{
    *process = (struct runtime_process){runtime, target, allocate(1, runtime->state_size),
                                        .sources = source_frames_retain(sources)};
}

void runtime_process_forget(struct runtime_process *process, struct source_frames *sources)
{
    source_frames_retain(sources);
    source_frames_release(process->sources);
    process->sources = sources;
    ARRAY_EACH (block, &process->blocks)
        free(*block);
    ARRAY_RELEASE(&process->blocks);
    ARRAY_EACH (file, &process->files)
        image_free(*file);
    ARRAY_RELEASE(&process->files);
    map_release(&process->cache);
    process->block_left = process->memory = 0;
}

void runtime_process_release(struct runtime_process *process)
{
    runtime_process_forget(process, NULL);
    free(TAKE(process->state));
}

bool runtime_read(struct runtime_process *process, uint64_t address, void *into, size_t size)
{
    bool is_read = address >= SMALLEST_PAGE &&
                   process->target.read(process->target.context, address, into, size);

    if (!is_read)
        memset(into, 0, size);
    return is_read;
}

uint64_t runtime_number(struct runtime_process *process, uint64_t address, size_t size)
{
    uint64_t number = 0;

    runtime_read(process, address, &number, size);
    return number;
}

struct cursor runtime_load(struct runtime_process *process, uint64_t address, uint64_t size,
                           struct buffer *room)
{
    room->size = 0;
    if (size > LOAD_LIMIT || process->memory > MEMORY_LIMIT ||
        (process->loaded += size) > STACK_LOAD_LIMIT ||
        !runtime_read(process, address, buffer_reserve(room, size + 1), size))
        return (struct cursor){.failed = true};
    room->size = size;
    return cursor_over(room->bytes, size);
}

void runtime_read_text(struct runtime_process *process, uint64_t address, char *text, size_t size)
{
    size_t in_page = MIN(SMALLEST_PAGE - address % SMALLEST_PAGE, size - 1);

    runtime_read(process, address, text, in_page);
    if (in_page < size - 1 && !memchr(text, '\0', in_page))
        runtime_read(process, address + in_page, text + in_page, size - 1 - in_page);
    text[size - 1] = '\0';
}

uint64_t runtime_symbol(struct runtime_process *process, const char *name)
{
    return process->target.find_symbol(process->target.context, name, false);
}

uint64_t runtime_cookie(struct runtime_process *process, uint64_t object)
{
    return stopped_capture_cookie(&process->capture, object, process->target.read,
                                  process->target.context);
}

uint64_t runtime_key(unsigned table, uint64_t first, uint64_t second)
{
    return hash_after(table, (uint64_t[]){first, second}, 2 * sizeof(uint64_t));
}

void *runtime_allocate(struct runtime_process *process, size_t size)
{
    size = roundup(MAX(size, 1), sizeof(uint64_t));
    if (size > process->block_left) {
        process->block_left = MAX(size, BLOCK_SIZE);
        process->memory += process->block_left;
        ARRAY_PUSH(&process->blocks, allocate(1, process->block_left));
    }
    process->block_left -= size;
    return (char *)process->blocks.items[process->blocks.count - 1] + process->block_left;
}

struct cursor runtime_keep(struct runtime_process *process, struct cursor bytes)
{
    if (!bytes.size)
        return (struct cursor){0};
    return cursor_over(memcpy(runtime_allocate(process, bytes.size), bytes.bytes, bytes.size),
                       bytes.size);
}

struct image *runtime_keep_file(struct runtime_process *process, struct image *file)
{
    if (file) {
        process->memory += BLOCK_SIZE + image_memory(file); /* so that their number has a cap */
        ARRAY_PUSH(&process->files, file);
    }
    return file;
}

void *runtime_add_entry(struct runtime_process *process, uint64_t key, size_t size)
{
    void *entry = runtime_allocate(process, size);

    process->memory += 2 * sizeof(struct map_entry);
    map_put(&process->cache, key, entry);
    return entry;
}

uint32_t runtime_source(struct runtime_process *process, uint32_t name, uint32_t file,
                        uint32_t line)
{
    return source_frames_add(process->sources,
                             (struct source_position){process->runtime->kind, name, file, line});
}

uint32_t runtime_unknown_source(struct runtime_process *process)
{
    process->has_lost_name = true;
    return runtime_source(process, source_frames_add_text(process->sources, "[unknown]"), 0, 0);
}

uint32_t runtime_own_source(struct runtime_process *process, const char *name)
{
    struct source_position stub = {VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME,
                                   .name = source_frames_add_text(process->sources, name)};

    return source_frames_add(process->sources, stub);
}

void runtime_append_characters(struct buffer *text, struct cursor characters, size_t width)
{
    while (cursor_left(&characters) >= width) {
        uint32_t code = cursor_number(&characters, width);

        if (width == 2 && code >> 10 == 0xd800 >> 10 && cursor_left(&characters) >= width)
            code = 0x10000 + ((code & 0x3ff) << 10 | (cursor_u16(&characters) & 0x3ff));
        if (code > 0x10ffff || !utf8proc_codepoint_valid((int32_t)code) || !code)
            code = 0xfffd;
        text->size += utf8proc_encode_char((int32_t)code, buffer_reserve(text, 4));
    }
}

uint64_t runtime_step_register(const struct runtime_step *step, uint8_t number)
{
    return frame_state_knows(step->state, number) ? step->state->registers.values[number] : 0;
}

uint64_t runtime_step_word(const struct runtime_step *step, uint64_t address)
{
    uint64_t word = 0;

    frame_state_word(step->state, address, &word);
    return word;
}

bool runtime_step_by_rule(struct runtime_step *step, struct rule rule)
{
    uint64_t cfa = runtime_step_register(step, rule.base) + rule.cfa_offset;
    uint64_t ip = rule.return_offset ? runtime_step_word(step, cfa + rule.return_offset)
                                     : runtime_step_register(step, REGISTER_RETURN);

    step->caller = (struct caller_state){without_signature(ip), cfa,
                                         runtime_step_register(step, REGISTER_FP), false};
    if (rule.fp_offset)
        frame_state_word(step->state, cfa + rule.fp_offset, &step->caller.fp);
    return rule.kind == RULE_OFFSETS && ip && (HAS_LINK_REGISTER || rule.return_offset) &&
           cfa >= runtime_step_register(step, REGISTER_SP);
}

void runtime_step_add(struct runtime_step *step, uint32_t source)
{
    /* The outermost is the one that was compiled, and must stay. */
    step->count = MIN(step->count + 1, STEP_FRAME_LIMIT);
    step->sources[step->count - 1] = source;
}

bool runtime_follows_call(struct runtime_process *process, uint64_t address)
{
    uint64_t before = runtime_word(process, address - sizeof(before));

#if defined(__x86_64__)
    uint8_t bytes[sizeof(before)];

    memcpy(bytes, &before, sizeof(bytes));
    /* To a relative address, through a register, or through memory at no, a short or a long offset.
     */
    return bytes[3] == 0xe8 || (bytes[6] == 0xff && (bytes[7] & 0xf8) == 0xd0) ||
           (bytes[6] == 0xff && (bytes[7] & 0xf8) == 0x10) ||
           (bytes[2] == 0xff && bytes[3] == 0x15) ||
           (bytes[5] == 0xff && (bytes[6] & 0xf8) == 0x50) ||
           (bytes[2] == 0xff && (bytes[3] & 0xf8) == 0x90);
#else
    uint32_t instruction = before >> 32;

    return (instruction & 0xfc000000) == 0x94000000 || (instruction & 0xfffffc1f) == 0xd63f0000;
#endif
}
