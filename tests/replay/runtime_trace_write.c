#include "agent/ptrace/arch.h"
#include "agent/runtime/mixed_stack.h"
#include "agent/symbols/module_internal.h"
#include "proto/segment.h"
#include "tests/replay/runtime_trace.h"

#include <ctype.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* The real reader and its real process, between which this stands. */
static struct {
    const struct runtime *runtime;
    struct target_access target;
    struct map blocks;
    FILE *out;
} real;

static void put(enum trace_kind kind, uint64_t number, const void *bytes, size_t size)
{
    fwrite(&(struct trace_header){kind, size, number}, sizeof(struct trace_header), 1, real.out);
    if (size)
        fwrite(bytes, 1, size, real.out);
}

/* Of a script's source, only the ends of the lines matter. */
static void blank_if_text(uint8_t block[static TRACE_BLOCK])
{
    for (size_t i = 0; i < TRACE_BLOCK; i++)
        if (!isprint(block[i]) && block[i] != '\n' && (block[i] || i % 2 == 0))
            return;
    for (size_t i = 0; i < TRACE_BLOCK; i++)
        block[i] = isprint(block[i]) ? ' ' : block[i];
}

static bool read_memory(void *context, uint64_t address, void *into, size_t size)
{
    uint8_t block[TRACE_BLOCK];

    if (!real.target.read(context, address, into, size))
        return false;
    for (uint64_t at = address - address % TRACE_BLOCK; at < address + size; at += TRACE_BLOCK) {
        if (map_get(&real.blocks, at) || !real.target.read(context, at, block, sizeof(block)))
            continue;
        map_put(&real.blocks, at, &real);
        if (real.runtime != &dotnet_runtime) /* which reads no source, but other text */
            blank_if_text(block);
        put(TRACE_MEMORY, at, block, sizeof(block));
    }
    return true;
}

static uint64_t find_symbol(void *context, const char *name, bool may_be_local)
{
    uint64_t address = real.target.find_symbol(context, name, may_be_local);

    put(TRACE_SYMBOL, address, name, strlen(name) + 1);
    return address;
}

static uint64_t find_text(void *context, const char *text)
{
    uint64_t address = real.target.find_text(context, text);

    put(TRACE_TEXT, address, text, strlen(text) + 1);
    return address;
}

static struct image *open_debug_file(void *context, const char *path, const char *magic)
{
    struct image *file = real.target.open_debug_file(context, path, magic);
    AUTO(buffer) struct buffer record = {0};

    if (file) {
        buffer_append(&record, path, strlen(path) + 1);
        buffer_append(&record, image_load(file, 0, image_size(file)).bytes, image_size(file));
        put(TRACE_FILE, true, record.bytes, record.size);
    }
    return file;
}

static bool is_generated_code(void *context, uint64_t address)
{
    bool is_generated = real.target.is_generated_code(context, address);

    if (is_generated)
        put(TRACE_GENERATED, address, NULL, 0);
    return is_generated;
}

static enum step_outcome take_step(struct runtime_process *process, struct runtime_step *step)
{
    put(TRACE_STEP, step->is_call | step->is_generated << 1 | step->is_shared << 2,
        &step->state->registers, sizeof(step->state->registers));
    return real.runtime->step(process, step);
}

static void trace_stack(struct found_runtime *found, pid_t tid)
{
    static uint8_t stack[SNAPSHOT_STACK_LIMIT];
    static struct frame frames[STACK_DEPTH_LIMIT];
    static struct capture capture;
    struct runtime_process *process = &found->process;
    AUTO(unwinder) struct unwinder *unwinder = unwinder_new();
    struct mixed_walker *walker = mixed_walker_new();
    struct snapshot snapshot = {0};

    cpu_read_registers(tid, &snapshot);
    snapshot_read_stack(&snapshot, found->owner->space, stack);
    if (process->runtime->describe) {
        put(TRACE_CAPTURE, cpu_thread_pointer(tid), &snapshot.registers,
            sizeof(snapshot.registers));
        stopped_capture_take(&process->capture,
                             (struct stopped_thread){cpu_thread_pointer(tid), &snapshot.registers},
                             read_memory, found, &capture);
        snapshot.capture = &capture;
        snapshot.capture_size = CAPTURE_SIZE(capture.count);
    }
    if (process->runtime->step)
        put(TRACE_STACK, snapshot.registers.values[REGISTER_SP], stack, snapshot.stack_size);
    mixed_walk(walker, unwinder, found->owner,
               &(struct mixed_sample){&snapshot, .process_name = "", .thread_name = ""}, frames,
               LENGTH(frames));
    mixed_walker_free(walker);
}

/* It starts afresh, so that what it reads to attach is in the trace. */
static void trace_runtime(struct found_runtime *found, pid_t tid)
{
    struct runtime_process *process = &found->process;
    struct runtime traced = *process->runtime;

    real.runtime = process->runtime;
    real.target = process->target;
    traced.step = traced.step ? take_step : NULL;
    runtime_process_release(process);
    runtime_process_start(process, &traced,
                          (struct target_access){read_memory, find_symbol, is_generated_code,
                                                 find_text, open_debug_file, found},
                          found->owner->host->sources);
    put(TRACE_RUNTIME, found->module->runtime - 1, NULL, 0);
    traced.attach(process);
    trace_stack(found, tid);
    process->runtime = real.runtime;
}

bool runtime_trace_write(pid_t pid, pid_t tid, FILE *out)
{
    AUTO(module_cache) struct module_cache *modules = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(modules, pid);
    struct runtime_host host = {.modules = modules};
    struct process_runtimes owner = {&host, space, .pid = pid};

    if (ptrace(PTRACE_SEIZE, tid, NULL, NULL) != 0 ||
        ptrace(PTRACE_INTERRUPT, tid, NULL, NULL) != 0 || waitpid(tid, NULL, __WALL) != tid ||
        !address_space_load(space))
        return false;
    real.out = out;
    process_runtimes_refresh(&owner, 0);
    TABLE_EACH (found, owner.found)
        if (found_runtime_is_attached(*found))
            trace_runtime(*found, tid);
    ptrace(PTRACE_DETACH, tid, NULL, NULL);
    process_runtimes_release(&owner);
    runtime_host_release(&host);
    map_release(&real.blocks);
    return real.runtime;
}
