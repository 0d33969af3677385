#include "agent/runtime/process_runtimes.h"

#include "agent/broker/current_input.h"
#include "agent/elf/symbol_lookup.h"
#include "agent/symbols/module_internal.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"

#include <errno.h>

#define CACHE_LIMIT (20 * MIB)         /* of all processes */
#define SMALLEST_RUNTIME (5 * MIB / 2) /* so that most files need no look */
#define SOURCES_LIMIT (8 * MIB)
#define FIRST_TRY_INTERVAL (2 * MILLISECOND)
#define LONGEST_TRY_INTERVAL (10 * SECOND)
/* Names are read from memory that moves on. Each drain costs a check of all the code that it meets.
 */
#define TOLERATED_LOSS 100 /* one stack in so many */
#define PROMPT_INTERVAL (5 * MILLISECOND)
#define PROMPT_TIME (250 * MILLISECOND)
#define YOUNG_INTERVAL                                                         \
    (20 * MILLISECOND) /* while most code is new, and the process may soon end \
                        */
#define YOUNG_TIME (3 * SECOND)

void runtime_host_release(struct runtime_host *host)
{
    source_frames_release(TAKE(host->sources));
}

int64_t runtime_host_drain_interval(struct runtime_host *host, int64_t now)
{
    if (host->stacks_with_loss > host->stacks / TOLERATED_LOSS)
        host->prompt_until = now + PROMPT_TIME;
    host->stacks = host->stacks_with_loss = 0;
    if (now < MAX(host->prompt_until, host->last_attached + PROMPT_TIME))
        return PROMPT_INTERVAL;
    return now < host->last_attached + YOUNG_TIME ? YOUNG_INTERVAL : INT64_MAX;
}

static void configure(const struct found_runtime *found, const struct capture_settings *settings)
{
    struct runtime_host *host = found->owner->host;

    if (host->configure)
        host->configure(host->context, found->owner->pid, settings);
}

void process_runtimes_release(struct process_runtimes *owner)
{
    TABLE_EACH (slot, owner->found) {
        struct found_runtime *found = TAKE(*slot);

        if (!found)
            continue;
        if (found->is_configured)
            configure(found, NULL);
        owner->host->cache_memory -= found->memory_counted;
        TAILQ_REMOVE(&owner->host->by_use, found, use_link);
        runtime_process_release(&found->process);
        module_release(found->module);
        free(found);
    }
    owner->edition = 0;
    owner->has_any = false;
}

static bool read_memory(void *context, uint64_t address, void *into, size_t size)
{
    struct found_runtime *found = context;

    return address_space_read(found->owner->space, address, into, size) == size;
}

static uint64_t find_symbol(void *context, const char *name, bool may_be_local)
{
    struct found_runtime *found = context;
    struct elf_file *file = binary_elf(found->module->binary);
    uint64_t address = file ? symbol_lookup_exported(file, name) : 0;

    if (file && !address && may_be_local)
        address = symbol_lookup_local(file, name);
    input_end();
    return address ? address + found->bias : 0;
}

static bool is_generated_code(void *context, uint64_t address)
{
    return address_space_find(((struct found_runtime *)context)->owner->space, address)
        .module->perf_map;
}

static uint64_t find_text(void *context, const char *text)
{
    struct found_runtime *found = context;
    struct elf_file *file = binary_elf(found->module->binary);
    uint64_t address = file ? symbol_lookup_text(file, text) : 0;

    input_end();
    return address ? address + found->bias : 0;
}

static struct image *open_debug_file(void *context, const char *path, const char *magic)
{
    AUTO(target_file)
    struct target_file file =
        address_space_open_debug_file(((struct found_runtime *)context)->owner->space, path);

    return image_of_format(&file, magic);
}

/* By what it exports: programs get renamed, and embed runtimes. */
static void recognise(struct module *module)
{
    struct elf_file *file = binary_elf(module->binary);

    module->is_recognised = true;
    for (size_t i = 0; file && elf_file_is_native(file) && i < RUNTIME_COUNT; i++)
        if (symbol_lookup_exported(file, runtimes[i]->symbol))
            module->runtime = i + 1;
    input_end();
}

static void add(struct process_runtimes *owner, struct module *module)
{
    struct runtime_host *host = owner->host;
    struct found_runtime *found = owner->found[module->runtime - 1] = NEW(struct found_runtime);

    if (!host->sources) {
        host->sources = source_frames_new(host->modules);
        TAILQ_INIT(&host->by_use);
    }
    TAILQ_INSERT_TAIL(&host->by_use, found, use_link);
    runtime_process_start(&found->process, runtimes[module->runtime - 1],
                          (struct target_access){read_memory, find_symbol, is_generated_code,
                                                 find_text, open_debug_file, found},
                          host->sources);
    found->owner = owner;
    found->module = module_retain(module);
    found->bias = address_space_bias(owner->space, module);
    found->try_interval = FIRST_TRY_INTERVAL;
    owner->has_any = true;
}

static void look_through(struct process_runtimes *owner)
{
    struct module *module;

    owner->edition = address_space_edition(owner->space);
    for (size_t at = 0;
         (module = address_space_large_module(owner->space, SMALLEST_RUNTIME, &at));) {
        if (!module->is_recognised)
            recognise(module);
        if (module->runtime && !owner->found[module->runtime - 1])
            add(owner, module);
    }
}

static void try_attaching(struct found_runtime *found, int64_t now)
{
    struct runtime_process *process = &found->process;
    struct capture_settings before = process->capture;
    int code = address_space_open_memory(found->owner->space);

    if (found->try_interval == FIRST_TRY_INTERVAL)
        found->owner->host->last_attached = now;
    found->memory_error = code;
    if (!code)
        found->attachment = process->runtime->attach(process);
    found->next_try = now + found->try_interval;
    if (code == ESRCH || is_denial(code) || found->attachment >= ATTACH_DONE)
        found->next_try = INT64_MAX;

    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): padding can only cost an update */
    bool has_changed = memcmp(&before, &process->capture, sizeof(before)) != 0;

    if (found_runtime_is_attached(found) && has_changed) {
        configure(found, &process->capture);
        found->is_configured = true;
    }
}

static bool has_any_now(struct process_runtimes *owner)
{
    if (owner->host && owner->edition != address_space_edition(owner->space))
        look_through(owner);
    return owner->has_any;
}

void process_runtimes_prepare(struct process_runtimes *owner)
{
    if (!has_any_now(owner))
        return;
    TABLE_EACH (found, owner->found)
        if (*found && (*found)->process.runtime->describe && (*found)->attachment == ATTACH_LATER &&
            (*found)->next_try != INT64_MAX)
            try_attaching(*found, clock_monotonic());
}

void process_runtimes_adopt(struct process_runtimes *owner)
{
    process_runtimes_prepare(owner);
    TABLE_EACH (found, owner->found)
        if (*found && (*found)->process.runtime->attaches_early)
            try_attaching(*found, clock_monotonic());
}

void process_runtimes_refresh(struct process_runtimes *owner, int64_t now)
{
    if (!has_any_now(owner))
        return;
    TABLE_EACH (slot, owner->found) {
        struct found_runtime *found = *slot;

        if (!found || now < found->next_try)
            continue;
        try_attaching(found, clock_monotonic());
        /* The tries at new mappings do not count, or each library would put off the next. */
        found->try_interval = MIN(2 * found->try_interval, LONGEST_TRY_INTERVAL);
    }
}

static void count_memory(struct runtime_host *host, struct found_runtime *found)
{
    host->cache_memory += found->process.memory - found->memory_counted;
    found->memory_counted = found->process.memory;
}

void process_runtimes_trim(struct process_runtimes *owner)
{
    struct runtime_host *host = owner->host;
    bool is_full = source_frames_memory(host->sources) > SOURCES_LIMIT;

    host->stacks++;
    TABLE_EACH (slot, owner->found) {
        struct found_runtime *found = *slot;

        if (!found)
            continue;
        count_memory(host, found);
        host->stacks_with_loss += found->process.has_lost_name;
        found->process.has_lost_name = false;
        found->process.loaded = 0;
        TAILQ_REMOVE(&host->by_use, found, use_link);
        TAILQ_INSERT_TAIL(&host->by_use, found, use_link);
    }
    if (is_full) {
        source_frames_release(host->sources);
        host->sources = source_frames_new(host->modules);
    }
    for (struct found_runtime *found = TAILQ_FIRST(&host->by_use);
         found && (is_full || host->cache_memory > CACHE_LIMIT);
         found = TAILQ_NEXT(found, use_link)) {
        runtime_process_forget(&found->process, host->sources);
        count_memory(host, found);
    }
}

enum runtime_obstacle found_runtime_obstacle(const struct found_runtime *found)
{
    if (found->memory_error && found->memory_error != ESRCH)
        return is_denial(found->memory_error) ? OBSTACLE_NO_ACCESS : OBSTACLE_NO_MEMORY;
    if (found->attachment == ATTACH_UNKNOWN_VERSION)
        return OBSTACLE_VERSION;
    if (found->process.runtime->describe && found->owner->host->why_no_capture)
        return OBSTACLE_NO_CAPTURE;
    return found->attachment == ATTACH_LATER ? OBSTACLE_STARTING : OBSTACLE_NONE;
}

char *found_runtime_explain(const struct found_runtime *found)
{
    const struct runtime *runtime = found->process.runtime;

    switch (found_runtime_obstacle(found)) {
    case OBSTACLE_NONE:
        return text_format("%s functions are named, with file and line", runtime->language);
    case OBSTACLE_STARTING:
        return text_format("it is still starting, and %s functions will be named once it runs",
                           runtime->language);
    case OBSTACLE_NO_ACCESS:
        return text_format("%s functions get no names, because its memory may not be read; run as "
                           "root, start it under record, or set kernel.yama.ptrace_scope=0",
                           runtime->language);
    case OBSTACLE_NO_MEMORY:
        return text_format("%s functions get no names for now, because its memory cannot be opened "
                           "(%s); each process takes one open file, so check ulimit -n",
                           runtime->language, strerror(found->memory_error));
    case OBSTACLE_VERSION:
        return text_format("%s functions get no names, because only %s are known; a perf map still "
                           "gives names",
                           runtime->language, runtime->versions);
    default:
        return text_format("%s functions get no names, because %s", runtime->language,
                           found->owner->host->why_no_capture);
    }
}

void found_runtime_tell(struct found_runtime *found, const char *process_name)
{
    struct runtime_host *host = found->owner->host;
    const struct runtime_process *process = &found->process;
    enum runtime_obstacle obstacle = found_runtime_obstacle(found);
    unsigned *told = &host->told[found->module->runtime - 1];

    if (obstacle <= OBSTACLE_STARTING || *told & 1U << obstacle || !host->tell)
        return;
    *told |= 1U << obstacle;

    AUTO_FREE char *why = found_runtime_explain(found);
    AUTO_FREE char *text =
        text_format("%d (%s) runs %s%s%s: %s", found->owner->pid, process_name,
                    process->runtime->name, *process->version ? " " : "", process->version, why);

    host->tell(host->context, text);
}
