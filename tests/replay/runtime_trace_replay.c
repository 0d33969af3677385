#include "common/clock.h"
#include "common/text.h"
#include "tests/replay/runtime_trace.h"

struct replayed {
    struct cursor trace;
    struct map blocks;
    trace_tamperer *tamper;
    bool is_attached;
    int64_t time; /* of the latest stack */
};

static bool next_record(struct cursor *trace, struct trace_header *header, struct cursor *body)
{
    *header = (struct trace_header){.kind = cursor_u32(trace)};
    header->size = cursor_u32(trace);
    header->number = cursor_u64(trace);
    *body = cursor_slice(trace, header->size);
    return !trace->failed;
}

static bool read_memory(void *context, uint64_t address, void *into, size_t size)
{
    const struct replayed *replayed = context;

    for (size_t done = 0, part; done < size; done += part) {
        size_t offset = (address + done) % TRACE_BLOCK;
        const uint8_t *block = map_get(&replayed->blocks, address + done - offset);

        if (!block)
            return false;
        part = MIN(size - done, TRACE_BLOCK - offset);
        memcpy((uint8_t *)into + done, block + offset, part);
    }
    if (replayed->tamper && size)
        replayed->tamper(into, size, replayed->is_attached);
    return true;
}

/* Its number, or 0. Leaves `body` after the name. */
static uint64_t find_named(const struct replayed *replayed, enum trace_kind kind, const char *name,
                           struct cursor *body)
{
    struct cursor trace = replayed->trace;

    for (struct trace_header header; next_record(&trace, &header, body);)
        if (header.kind == kind && text_equal(cursor_string(body), name))
            return header.number;
    return 0;
}

static uint64_t find_symbol(void *context, const char *name, UNUSED bool may_be_local)
{
    return find_named(context, TRACE_SYMBOL, name, &(struct cursor){0});
}

static uint64_t find_text(void *context, const char *text)
{
    return find_named(context, TRACE_TEXT, text, &(struct cursor){0});
}

static struct image *open_debug_file(void *context, const char *path, UNUSED const char *magic)
{
    const struct replayed *replayed = context;
    struct cursor body;

    if (!find_named(replayed, TRACE_FILE, path, &body))
        return NULL;

    size_t size = cursor_left(&body);
    AUTO_FREE uint8_t *bytes = duplicate(body.bytes + body.at, size);

    for (size_t at = 0; replayed->tamper && at < size; at += TRACE_BLOCK)
        replayed->tamper(bytes + at, MIN(size - at, TRACE_BLOCK), replayed->is_attached);
    return image_of_bytes(bytes, size, 0);
}

static bool is_generated_code(void *context, uint64_t address)
{
    struct cursor trace = ((struct replayed *)context)->trace, body;

    for (struct trace_header header; next_record(&trace, &header, &body);)
        if (header.kind == TRACE_GENERATED && header.number == address)
            return true;
    return false;
}

static void print_source(const struct runtime_process *process, uint32_t source, FILE *out)
{
    struct frame frame = source_frames_frame(process->sources, source);

    if (source == NO_SOURCE || !frame_is_in_source(frame))
        return;

    struct frame_description described = frame_describe(frame);

    fprintf(out, "%s\t%s\t%u\n", described.name, described.file ?: "", described.line);
}

static void replay_step(struct runtime_process *process, struct frame_state *state, uint64_t bits,
                        struct cursor body, FILE *out)
{
    struct runtime_step step = {state, .is_call = bits & 1, .is_generated = bits & 2,
                                .is_shared = bits & 4,
                                .time = ((struct replayed *)process->target.context)->time};

    memcpy(&state->registers, body.bytes, MIN(body.size, sizeof(state->registers)));
    process->runtime->step(process, &step);
    for (size_t i = 0; i < step.count; i++)
        print_source(process, step.sources[i], out);
}

static void replay_capture(struct runtime_process *process, uint64_t thread_pointer,
                           struct cursor body, FILE *out)
{
    AUTO_FREE struct capture *capture = NEW(struct capture);
    struct capture_record context[CONTEXT_SLOTS] = {0};
    struct registers registers = {0};

    if (body.size)
        memcpy(&registers, body.bytes, MIN(body.size, sizeof(registers)));
    stopped_capture_take(&process->capture, (struct stopped_thread){thread_pointer, &registers},
                         read_memory, process->target.context, capture);
    for (size_t i = 0; i < capture->count; i++) {
        struct capture_record record = capture->records[i];

        if (!runtime_take_context(context, record) && record.position < RECORD_ROOT)
            print_source(process, process->runtime->describe(process, record, context), out);
    }
}

static void replay_stack(struct runtime_process *process, struct cursor trace, FILE *out)
{
    struct replayed *replayed = process->target.context;
    struct frame_state state = {0};
    struct cursor body;

    fprintf(out, "%s %s\n", process->runtime->name, process->version);
    for (struct trace_header header; next_record(&trace, &header, &body);) {
        if (header.kind == TRACE_STACK)
            replayed->time = clock_monotonic();
        if (header.kind == TRACE_MEMORY && body.size == TRACE_BLOCK)
            map_put(&replayed->blocks, header.number, (void *)body.bytes);
        else if (header.kind == TRACE_STACK)
            state = (struct frame_state){
                .stack = body.bytes, .stack_start = header.number, .stack_size = body.size};
        else if (header.kind == TRACE_STEP)
            replay_step(process, &state, header.number, body, out);
        else if (header.kind == TRACE_CAPTURE)
            replay_capture(process, header.number, body, out);
    }
}

void runtime_trace_replay(struct cursor trace, trace_tamperer *tamper, FILE *out)
{
    AUTO(module_cache) struct module_cache *modules = module_cache_new();
    struct source_frames *sources = source_frames_new(modules);
    struct replayed replayed = {trace, .tamper = tamper};
    struct runtime_process process;
    struct cursor rest = trace, body;
    size_t runtime = 0;

    for (struct trace_header header; next_record(&rest, &header, &body);) {
        if (header.kind == TRACE_RUNTIME)
            runtime = header.number % RUNTIME_COUNT;
        else if (header.kind == TRACE_MEMORY && body.size == TRACE_BLOCK &&
                 !map_get(&replayed.blocks, header.number))
            map_put(&replayed.blocks, header.number, (void *)body.bytes);
    }
    runtime_process_start(&process, runtimes[runtime],
                          (struct target_access){read_memory, find_symbol, is_generated_code,
                                                 find_text, open_debug_file, &replayed},
                          sources);

    enum attachment attachment = process.runtime->attach(&process);

    replayed.is_attached = attachment == ATTACH_PARTLY || attachment == ATTACH_DONE;
    if (replayed.is_attached)
        replay_stack(&process, trace, out);
    runtime_process_release(&process);
    source_frames_release(sources);
    map_release(&replayed.blocks);
}
