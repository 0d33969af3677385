#include "agent/batch/machine_info.h"
#include "agent/commands/commands.h"
#include "agent/commands/shared_options.h"
#include "agent/commands/stream_options.h"
#include "agent/uplink/uplink.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/text.h"
#include "common/wait.h"

#include <errno.h>
#include <inttypes.h>

#define FINAL_WAIT (15 * SECOND)

struct stream {
    const struct stream_settings *settings;
    struct agent *agent;
    struct uplink *uplink;
};

static void stop_agent(void *agent)
{
    agent_stop(agent);
}

static struct uplink *start_uplink(const struct stream_settings *settings, const char *token,
                                   const Virtprof__Machine *machine, struct agent *agent,
                                   struct error *error)
{
    struct uplink_options options = {
        .address = settings->address,
        .token = token,
        .machine = machine,
        .interval = settings->agent.interval,
        .backlog_limit = settings->backlog_limit,
        .allows_control = settings->allows_control,
        .labels = &settings->agent.labels,
        .on_refusal = agent ? stop_agent : NULL,
        .context = agent,
    };

    return uplink_new(&options, error);
}

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    const struct stream *stream = context;

    if (!uplink_add(stream->uplink, batch, error))
        return false;

    struct agent_progress progress = agent_progress(stream->agent);

    log_status("%" PRId64 " s, %zu %s, %" PRIu64 " samples, %" PRIu64
               " delivered; Ctrl-C to finish",
               progress.elapsed / SECOND, progress.processes,
               progress.processes == 1 ? "process" : "processes", progress.samples,
               uplink_totals(stream->uplink).delivered);
    return true;
}

static bool save_in(struct uplink *uplink, const char *folder, struct error *error)
{
    AUTO_FREE char *path = recording_unsent_path(folder);
    AUTO(recording_writer)
    struct recording_writer *writer = recording_writer_new(path, error);
    const char *guest = uplink_guest(uplink);

    if (!writer || !uplink_save(uplink, writer, error))
        return false;
    log_note("saved the %" PRIu64 " samples that were not acknowledged in %s",
             uplink_totals(uplink).waiting, path);
    log_note("to store them, run on the collector's host: virtprof import %s%s%s",
             text_basename(path), guest ? " --guest " : "", guest ?: "");
    return true;
}

static void save_rest(const struct stream *stream)
{
    const char *folders[] = {stream->settings->save_folder ?: ".", "/var/tmp", "/tmp"};
    const struct spool_folder *spool = uplink_spool_folder(stream->uplink);
    struct error error;

    if (spool)
        log_note("%" PRIu64 " samples wait in %s; the next stream to this collector delivers them",
                 uplink_totals(stream->uplink).waiting, spool->path);
    /* A service is started again, and nobody would clear away a copy for each time that it ends. */
    if (spool && spool->is_of_service && !stream->settings->save_folder)
        return;
    TABLE_EACH (folder, folders) {
        if (save_in(stream->uplink, *folder, &error))
            return;
        log_retry(&error);
    }
}

/* True if every sample was acknowledged. Otherwise it has said why, and saved the rest. */
static bool deliver_rest(const struct stream *stream, struct wait *wait)
{
    AUTO_CLOSE int interruption = signals_catch_interrupt();
    struct error error;

    log_status("delivering the last samples; Ctrl-C to save them instead");
    while (!uplink_wait(stream->uplink, clock_monotonic() + WAIT_SLICE, interruption) &&
           wait_may_go_on(wait))
        continue;
    log_status_clear();

    bool is_acknowledged = uplink_stop(stream->uplink, &error);
    struct backlog_totals totals = uplink_totals(stream->uplink);

    if (!is_acknowledged &&
        (totals.waiting || error.code == EKEYREJECTED || !uplink_guest(stream->uplink))) {
        log_error(&error);
        if (totals.waiting)
            save_rest(stream);
        return false;
    }
    if (!totals.dropped) {
        log_note("delivered %" PRIu64 " samples", totals.delivered);
        return true;
    }
    error_set(&error, "delivered %" PRIu64 " samples, but dropped %" PRIu64 " from a full backlog",
              totals.delivered, totals.dropped);
    error_remedy(&error, "to outlast a longer break, give a larger --backlog");
    log_error(&error);
    return false;
}

static int stream_targets(const struct stream_settings *settings, const char *token)
{
    struct error error;
    AUTO(agent) struct agent *agent = agent_new(&settings->agent, &error);
    AUTO(uplink)
    struct uplink *uplink =
        agent ? start_uplink(settings, token, agent_machine(agent), agent, &error) : NULL;
    struct stream stream = {settings, agent, uplink};

    if (!uplink)
        return command_fail(&error);
    stop_on_signals(agent);

    bool is_sampled = agent_run(agent, &(struct agent_sink){take_batch, &stream}, &error);
    struct wait wait = wait_begin(FINAL_WAIT, "the collector at %s", settings->address.text);

    uplink_end_run(uplink);

    int status = is_sampled ? agent_command_status(agent) : command_fail(&error);

    return deliver_rest(&stream, &wait) ? status : EXIT_FAILED;
}

static int wait_to_be_asked(const struct stream_settings *settings, const char *token)
{
    AUTO_CLOSE int stop = signals_catch();
    int64_t duration = settings->agent.duration;
    struct assessment machine;
    struct machine_info machine_info = {0};
    struct error error;

    assess_machine(&machine);
    machine_info_fill(&machine_info, &machine, &settings->agent.labels);
    log_note("there are no targets, so nothing is sampled until the host asks");

    struct uplink *uplink = start_uplink(settings, token, &machine_info.message, NULL, &error);
    bool is_done = uplink != NULL;

    if (uplink) {
        uplink_wait(uplink, duration ? clock_monotonic() + duration : INT64_MAX, stop);
        uplink_end_run(uplink);
        uplink_wait(uplink, clock_monotonic() + SECOND, -1);
        is_done = uplink_stop(uplink, &error);
    }
    uplink_free(uplink);
    machine_info_release(&machine_info);
    return is_done ? EXIT_DONE : command_fail(&error);
}

static int run(void *parsed, const struct arguments *arguments)
{
    struct stream_settings *settings = parsed;
    struct error error;
    AUTO_FREE char *token = stream_settings_finish(settings, arguments, &error)
                                ? stream_read_token(settings, &error)
                                : NULL;

    if (!token)
        return command_fail(&error);
    return selection_is_empty(&settings->agent.targets) ? wait_to_be_asked(settings, token)
                                                        : stream_targets(settings, token);
}

const struct command stream_command = {
    .name = "stream",
    .summary = "profile processes, and send the samples to a collector",
    .usage = "[TARGETS] --to ADDRESS [OPTIONS] [-- COMMAND...]",
    .description =
        "Samples processes, 99 times a second unless told otherwise, and delivers each\n"
        "sample to a collector exactly once. While the collector is out of reach, samples\n"
        "wait on disk. If the agent ends first, the next one delivers them.\n"
        "\n"
        "At the end it waits up to 15 s, or 3 s after a signal. It exits with 0 if every\n"
        "sample was acknowledged; otherwise it saves a copy of the rest for\n"
        "'virtprof import', and exits with 1.",
    .examples = "$ stream --all --to serial --allow-control\n"
                "$ stream --unit nginx --to tls:10.0.0.5:7878 --token-file token --label role=web\n"
                "$ stream -p 812,813,977 -d 10 --to unix:./in",
    .groups = stream_groups,
    .operands = OPERANDS_COMMAND,
    .settings_size = sizeof(struct stream_settings),
    .run = run,
};
