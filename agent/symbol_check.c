#include "agent/symbol_check.h"

#include "agent/privileged/broker.h"
#include "agent/runtime/process_runtimes.h"
#include "agent/symbols/module_internal.h"
#include "common/log.h"
#include "common/map.h"
#include "common/text.h"

static enum symbol_source symbol_source_of(struct module *module)
{
    if (module->perf_map)
        return jit_module_has_names(module) ? SYMBOLS_FULL : SYMBOLS_NONE;
    if (!module->binary || !binary_elf(module->binary))
        return SYMBOLS_NONE;
    if (binary_has_all_names(module->binary))
        return SYMBOLS_FULL;
    return elf_file_section_of_type(binary_elf(module->binary), SHT_DYNSYM) ? SYMBOLS_DYNAMIC
                                                                            : SYMBOLS_NONE;
}

struct check_job {
    pid_t pid;
    const char *why_no_capture;
    struct broker_connection broker;
};

enum {
    RESULT_MODULE = CHANNEL_LOG + 1,
    RESULT_RUNTIME
};

static void check_runtimes(struct process_runtimes *owner, struct channel *parent)
{
    process_runtimes_refresh(owner, 0);
    TABLE_EACH (found, owner->found) {
        if (!*found)
            continue;

        const struct runtime_process *process = &(*found)->process;
        AUTO_FREE char *verdict = found_runtime_explain(*found);
        AUTO(buffer) struct buffer result = {0};

        bool flags[] = {found_runtime_obstacle(*found) <= OBSTACLE_STARTING,
                        process->runtime->step};

        buffer_append(&result, flags, sizeof(flags));
        buffer_printf(&result, "%s%c%s%c%s%c", process->runtime->name, '\0', process->version, '\0',
                      verdict, '\0');
        channel_send(parent, RESULT_RUNTIME, result.bytes, result.size, -1, NULL);
    }
}

/* Sends each module as it is done: whether it is a JIT's, and has a table; its source; its path. */
static void check_modules(void *context, struct channel *parent)
{
    struct check_job *job = context;
    struct module_cache *cache = module_cache_new();
    struct address_space *space = address_space_new(cache, job->pid);
    struct runtime_host host = {cache, .why_no_capture = job->why_no_capture};
    struct map seen = {0};
    struct module *module;

    broker_connect(&job->broker);
    broker_enter_sandbox(0);
    address_space_load(space);
    check_runtimes(&(struct process_runtimes){&host, space, .pid = job->pid}, parent);
    for (size_t at = 0; (module = address_space_module(space, at)); at++) {
        /* The vDSO and its like are the kernel's, and there is nothing to be done about them. */
        if (map_get(&seen, module->serial) || (!module->perf_map && *module->path != '/'))
            continue;
        map_put(&seen, module->serial, module);

        AUTO_FREE char *result =
            text_format("%c%c%c%s", '0' + (module->perf_map != NULL),
                        '0' + (module->binary && binary_has_frames(module->binary)),
                        '0' + symbol_source_of(module), module->path);

        channel_send(parent, RESULT_MODULE, result, strlen(result) + 1, -1, NULL);
    }
}

static void take_module(struct cursor *result, struct symbol_check *check)
{
    bool is_jit = cursor_u8(result) == '1', has_table = cursor_u8(result) == '1';
    unsigned source = cursor_u8(result) - '0';

    ARRAY_PUSH(&check->modules,
               (struct module_symbol_check){text_printable(cursor_string(result)), is_jit,
                                            MIN(source, SYMBOLS_NONE), has_table});
}

static void take_runtime(struct cursor *result, struct symbol_check *check)
{
    struct runtime_symbol_check runtime = {.has_names = cursor_u8(result)};

    runtime.generates_code = cursor_u8(result);
    runtime.name = text_printable(cursor_string(result));
    runtime.version = text_printable(cursor_string(result));
    runtime.verdict = text_printable(cursor_string(result));
    ARRAY_PUSH(&check->runtimes, runtime);
}

static void take_results(struct child *child, pid_t pid, struct symbol_check *check)
{
    struct wait wait = wait_begin(30 * SECOND, "the files of process %d", pid);
    struct message result;

    while (channel_await(&child->channel, &wait, &result) == CHANNEL_MESSAGE) {
        descriptor_auto(&result.fd);
        (result.type == RESULT_RUNTIME ? take_runtime : take_module)(&result.body, check);
    }
}

void symbol_check_gather(pid_t pid, const char *why_no_capture, struct symbol_check *check)
{
    struct selection one = {.pids = {&pid, 1, 1}};
    struct check_job job = {pid, why_no_capture, .broker.channel = NO_CHANNEL};
    AUTO(array) pid_list found = {0};
    struct child child;
    struct error error;
    AUTO(broker) struct broker *broker = broker_new(&one, 0, &found, &error);
    bool is_started =
        broker && broker_admit_worker(broker, &job.broker, &error) &&
        child_start(&child,
                    &(struct child_job){"worker", check_modules, &job, {job.broker.channel.fd}},
                    &error);

    channel_release(&job.broker.channel);
    if (!is_started) {
        log_retry(&error);
        return;
    }
    take_results(&child, pid, check);

    int status = child_finish(&child, SECOND);
    AUTO_FREE char *end = child_describe_end(status);

    if (status)
        log_warning("some files of process %d are not listed: their reader %s", pid, end);
}

void symbol_check_release(struct symbol_check *check)
{
    ARRAY_EACH (module, &check->modules)
        free(module->path);
    ARRAY_RELEASE(&check->modules);
    ARRAY_EACH (runtime, &check->runtimes) {
        free(runtime->name);
        free(runtime->version);
        free(runtime->verdict);
    }
    ARRAY_RELEASE(&check->runtimes);
}
