#include "agent/commands/record.h"

#include "agent/commands/commands.h"
#include "agent/commands/perf_options.h"
#include "agent/commands/ptrace_command.h"
#include "agent/commands/report.h"
#include "agent/commands/shared_options.h"
#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/shutdown.h"
#include "common/text.h"
#include "proto/recording.h"
#include "proto/recording_origin.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define BATCHES_HELD_FOR_GUESTS 2 /* until their agents have sent those of the same time */

struct session {
    const struct record_settings *settings;
    struct agent *agent;
    struct recording_writer *writer;
    struct guest_symbolizer *symbolizer; /* or NULL */
    uint64_t batches_left_out;
};

static const char *output_path(const struct record_settings *settings)
{
    return settings->output ? settings->output : RECORDING_DEFAULT_PATH;
}

struct recording_writer *record_open_output(const struct record_settings *settings,
                                            struct error *error)
{
    const char *path = output_path(settings);

    if (text_equal(text_basename(path), "perf.data"))
        log_warning("%s will be in virtprof's format, which perf cannot read", path);
    return recording_writer_new(path, error);
}

/* As /dev/stdout may be. A summary would then be written over the recording. */
static bool is_standard_output(const struct stat *file)
{
    struct stat output;

    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file->st_dev &&
           output.st_ino == file->st_ino;
}

bool record_show_result(const struct record_settings *settings, struct error *error)
{
    const char *path = output_path(settings);
    struct stat file;

    if (text_equal(path, "-") || stat(path, &file) != 0 || !S_ISREG(file.st_mode) ||
        is_standard_output(&file))
        return true;
    log_note("wrote %s (%jd KiB); 'virtprof report %s' shows more", path,
             (intmax_t)howmany(file.st_size, KIB), path);
    return report_summarize(path, error);
}

static void show_progress(const struct session *session)
{
    struct agent_progress progress = agent_progress(session->agent);

    log_status("%s, %zu %s, %" PRIu64 " samples, %" PRIu64 " lost, %" PRIu64
               " KiB; Ctrl-C to finish",
               format_progress(progress.elapsed, session->settings->agent.duration).text,
               progress.processes, progress.processes == 1 ? "process" : "processes",
               progress.samples, progress.lost, howmany(recording_size(session->writer), KIB));
}

static bool write_batch(void *writer, Virtprof__Batch *batch, struct error *error)
{
    return recording_write_batch(writer, batch, error);
}

/*
 * Until a target has turned up, batches are empty. They are left out, so that a run that finds
 * none leaves an earlier recording as it was.
 */
static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    struct session *session = context;
    struct agent_sink file = {write_batch, session->writer};
    size_t delay = session->settings->informer ? BATCHES_HELD_FOR_GUESTS : 0;

    batch->number -= session->batches_left_out;
    batch->segment_start -= session->batches_left_out;
    if (!agent_progress(session->agent).processes_ever)
        session->batches_left_out++;
    else if (session->symbolizer
                 ? !guest_symbolizer_take(session->symbolizer, batch, delay, &file, error)
                 : !write_batch(session->writer, batch, error))
        return false;
    if (!session->settings->is_quiet)
        show_progress(session);
    return true;
}

static bool record(struct session *session, struct error *error)
{
    struct guest_informer *informer = session->settings->informer;
    struct agent_sink file = {write_batch, session->writer};
    struct error later;

    if (informer)
        informer->start(informer, session->symbolizer);

    bool is_done = agent_run(session->agent, &(struct agent_sink){take_batch, session}, error);

    log_status_clear();
    if (informer)
        informer->stop(informer);
    if (session->symbolizer &&
        !guest_symbolizer_flush(session->symbolizer, &file, is_done ? error : &later))
        return false;
    if (is_done && !agent_progress(session->agent).processes_ever)
        return selection_explain_no_match(&session->settings->agent.targets, error);
    return is_done && recording_write_end(session->writer, error);
}

/* Sets `status` to the command's. */
static bool record_once(const struct record_settings *settings, struct recording_writer *writer,
                        int *status, struct error *error)
{
    AUTO(guest_symbolizer) struct guest_symbolizer *symbolizer = NULL;

    if (settings->agent.sampling.keeps_guest_addresses &&
        !(symbolizer = guest_symbolizer_new(&settings->guest_kallsyms, error)))
        return false;

    AUTO(agent) struct agent *agent = agent_new(&settings->agent, error);

    if (!agent)
        return false;
    stop_on_signals(agent);

    bool is_done = record(&(struct session){settings, agent, writer, symbolizer, 0}, error);

    *status = is_done ? agent_command_status(agent) : 0;
    stop_on_signals(NULL);
    return is_done;
}

static bool record_all(const struct record_settings *settings, struct recording_writer *writer,
                       int *status, struct error *error)
{
    for (uint64_t number = 1;; number++) {
        if (settings->repeat > 1)
            log_note("run %" PRIu64 " of %" PRIu64, number, settings->repeat);
        if (!record_once(settings, writer, status, error))
            return false;
        if (number >= settings->repeat || shutdown_deadline() != INT64_MAX)
            return true;
        if (*status) {
            log_warning("the command failed with status %d, so it is not run again", *status);
            return true;
        }
    }
}

static void note_repeat_by_letter(const struct record_settings *settings,
                                  const struct arguments *arguments)
{
    for (char **word = arguments->typed; *word && *word != *arguments->operands; word++)
        if (settings->repeat > 1 && text_starts_with(*word, "-r"))
            log_note("-r is --repeat; leave out perf's -r, as the agent raises its own priority");
}

static int run(void *parsed, const struct arguments *arguments)
{
    struct record_settings *settings = parsed;
    struct agent_options *options = &settings->agent;
    struct error error;
    int status;

    note_repeat_by_letter(settings, arguments);
    options->interval = SECOND;
    options->sampling.keeps_guest_addresses = settings->guest_kallsyms.count || settings->informer;
    options->is_repeated = settings->repeat > 1;
    options->ptrace_command = ptrace_command(record_command.name, arguments);
    options->default_frequency = RECORD_FREQUENCY;
    if (!targets_finish(&options->targets, arguments, true, &options->duration, &error) ||
        !repeat_check(settings->repeat, &options->targets, options->duration, &error))
        return command_fail(&error);

    AUTO(recording_writer) struct recording_writer *writer = record_open_output(settings, &error);

    if (!writer || !record_all(settings, writer, &status, &error))
        return command_fail(&error);
    /* With an informer, guests have had a say in it. */
    if (!settings->informer)
        recording_mark_local(output_path(settings), recording_size(writer));
    shutdown_set_outcome("the recording is whole; 'report' shows it", status);
    return record_show_result(settings, &error) ? status : command_fail(&error);
}

static const struct option_spec record_options[] = {
    {"duration", 'd', "TIME", option_duration, offsetof(struct record_settings, agent.duration),
     "stop after this long, such as 30s or 5m", NULL},
    {"repeat", 'r', "N", option_repeat, offsetof(struct record_settings, repeat),
     "make N runs in one recording, so that a comparison knows how far runs differ", NULL},
    {"guest-kallsyms", 0, "FILE", option_texts, offsetof(struct record_settings, guest_kallsyms),
     "name a KVM guest's kernel from this copy of its /proc/kallsyms; can be repeated", NULL},
    {"quiet", 'q', NULL, option_flag, offsetof(struct record_settings, is_quiet),
     "show no progress", NULL},
    {"output", 'o', "FILE", option_text, offsetof(struct record_settings, output),
     "the recording; by default " RECORDING_DEFAULT_PATH ", with an earlier one kept as .old",
     NULL},
    {0},
};

const struct command record_command = {
    .name = "record",
    .summary = "profile processes into a recording",
    .usage = "TARGETS [OPTIONS] [-- COMMAND...]",
    .description =
        "Samples processes into a recording, 999 times a second unless told otherwise,\n"
        "and then shows the hotspots of each. It runs until the time is up, the command\n"
        "or all the targets have ended, or Ctrl-C.\n",
    .examples = "$ record -p 812,813,977 -d 10\n"
                "$ record --unit postgresql --off-cpu -d 30s -o slow.vprof\n"
                "$ record -- make -j4\n"
                "$ record -e sched:sched_switch -e 'syscalls:sys_enter_*' -- ./job\n"
                "$ record --repeat 5 -o after.vprof -- ./job\n"
                "$ record --domain web-1 --exits --guest-kallsyms web-1.kallsyms -d 10\n",
    .groups =
        (const struct option_group[]){
            {"Targets", target_options, offsetof(struct record_settings, agent.targets)},
            {"Sampling", sampling_options, offsetof(struct record_settings, agent.sampling)},
            {"Recording", record_options, 0},
            {"As in perf", call_graph_options, 0},
            {0},
        },
    .hints = perf_record_hints,
    .operands = OPERANDS_COMMAND,
    .settings_size = sizeof(struct record_settings),
    .run = run,
};
