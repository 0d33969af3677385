/*
 *     replay capture FOLDER COMMAND...     samples a command, and keeps its records and files
 *     replay record FOLDER FILE            unwinds and names those samples, into a recording
 *     replay trace-runtime PID TID FILE    keeps what a runtime's reader asks, to name one stack
 *     replay runtime FILE                  runs that reader on it, and prints the frames
 *     replay name-code PID FILE            names the generated code at each address of the input
 */
#include "agent/privileged/broker.h"
#include "agent/worker/sampler_control.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/recording.h"
#include "tests/replay/capture.h"
#include "tests/replay/runtime_trace.h"

#define RATE 1999

static struct batcher_counts counts;

static bool write_batches(struct sampler *sampler, const struct sampler_setting *setting,
                          const char *path, struct error *error)
{
    AUTO(recording_writer) struct recording_writer *out = recording_writer_new(path, error);
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;
    struct batcher *batcher = setting->batcher;

    if (!out)
        return false;
    sampling.sampler = "replay";
    sampling.event = (char *)setting->plan->event.name;
    sampling.period = setting->plan->weight;
    batcher_begin(batcher, 0);
    for (bool has_more = true; has_more; batcher_next(batcher)) {
        sampler->operations->drain(sampler, INT64_MAX);
        has_more = batcher_is_full(batcher);
        if (!recording_write_batch(out, batcher_close(batcher, &sampling, counts.latest_time),
                                   error))
            return false;
    }
    return recording_write_end(out, error);
}

static bool replay(const char *folder, const struct sampler_plan *plan, const char *path,
                   struct error *error)
{
    struct matcher any_name = {.kind = MATCH_NAME, .text = "*"};
    struct selection everything = {.matchers = {&any_name, 1, 1}};
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    struct sampler_control control = {0};
    AUTO(module_cache) struct module_cache *modules = module_cache_new();
    AUTO(batcher) struct batcher *batcher = batcher_new(modules, &machine, 1, &counts);
    struct process_table processes = {
        .selection = &everything, .modules = modules, .watcher = sampler_control_watcher(&control)};
    struct sampler_setting setting = {.plan = plan,
                                      .options = &(struct sampling_options){0},
                                      .processes = &processes,
                                      .walker = stack_walker_new(modules),
                                      .batcher = batcher};

    control.sampler = replay_sampler_new(folder, &setting, error);

    bool is_written = control.sampler && write_batches(control.sampler, &setting, path, error);

    if (control.sampler)
        control.sampler->operations->free(control.sampler);
    stack_walker_free(setting.walker);
    process_table_release(&processes);
    return is_written;
}

static bool replay_with_broker(const char *folder, const struct sampler_plan *plan,
                               const char *path, struct error *error)
{
    struct selection everything = {.all = true};
    struct broker_connection connection = {.channel = NO_CHANNEL};
    AUTO(array) pid_list found = {0};
    AUTO(broker) struct broker *broker = broker_new(&everything, 0, &found, error);

    broker_connect(&connection);

    bool is_done = broker && broker_admit_worker(broker, &connection, error) &&
                   replay(folder, plan, path, error);

    broker_connect(NULL);
    channel_release(&connection.channel);
    return is_done;
}

static bool read_runtime(bool (*read)(pid_t pid, pid_t tid, FILE *out), pid_t pid, pid_t tid,
                         const char *path, struct error *error)
{
    struct selection one = {.pids = {&pid, 1, 1}};
    struct broker_connection connection = {.channel = NO_CHANNEL};
    AUTO(array) pid_list found = {0};
    AUTO(broker) struct broker *broker = broker_new(&one, 0, &found, error);
    FILE *out = fopen(path, "w");

    broker_connect(&connection);

    bool is_done = broker && broker_admit_worker(broker, &connection, error) &&
                   ((out && read(pid, tid, out)) ||
                    error_set(error, "cannot read a runtime in %d to %s", pid, path));

    broker_connect(NULL);
    channel_release(&connection.channel);
    return out && fclose(out) == 0 && is_done;
}

static bool replay_runtime(const char *path, struct error *error)
{
    AUTO(buffer) struct buffer trace = {0};

    if (!file_read(path, FILE_CONTENTS, 16 * MIB, &trace))
        return error_set(error, "cannot read %s", path);
    runtime_trace_replay(cursor_over(trace.bytes, trace.size), NULL, stdout);
    return true;
}

int main(int count, char **words)
{
    struct sampler_plan plan = {
        .period = SECOND / RATE, .weight = SECOND / RATE, .samples_kept = 1};
    struct error error;
    bool is_done = event_parse("cpu-clock", &plan.event, &error);

    if (count > 3 && text_equal(words[1], "capture"))
        is_done = is_done && capture_command(words[2], &plan, words + 3, &error);
    else if (count == 4 && text_equal(words[1], "record"))
        is_done = is_done && replay_with_broker(words[2], &plan, words[3], &error);
    else if (count == 5 && text_equal(words[1], "trace-runtime"))
        is_done = read_runtime(runtime_trace_write, (pid_t)strtol(words[2], NULL, 10),
                               (pid_t)strtol(words[3], NULL, 10), words[4], &error);
    else if (count == 4 && text_equal(words[1], "name-code"))
        is_done =
            read_runtime(runtime_name_code, (pid_t)strtol(words[2], NULL, 10), 0, words[3], &error);
    else if (count == 3 && text_equal(words[1], "runtime"))
        is_done = replay_runtime(words[2], &error);
    else
        is_done = error_set(&error, "the top of tests/replay/main.c has the usage");
    if (!is_done)
        log_error(&error);
    return !is_done;
}
