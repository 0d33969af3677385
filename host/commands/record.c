#include "agent/commands/record.h"
#include "agent/commands/commands.h"
#include "agent/commands/ptrace_command.h"
#include "agent/commands/shared_options.h"
#include "host/commands/commands.h"
#include "host/commands/record_guest.h"
#include "host/remote/remote.h"
#include "proto/recording.h"

struct host_record_settings {
    struct remote_settings remote;
    struct guest_settings guest;
};

struct download {
    struct recording_writer *writer;
    size_t preamble_left; /* the writer makes its own */
};

static bool take_recording(void *context, const void *bytes, size_t size, struct error *error)
{
    struct download *download = context;
    size_t skipped = MIN(size, download->preamble_left);

    download->preamble_left -= skipped;
    return size == skipped ||
           recording_write_frames(download->writer, (const char *)bytes + skipped, size - skipped,
                                  error);
}

static int record_over_ssh(const struct remote_settings *remote, const struct arguments *arguments)
{
    const struct record_settings *settings = arguments->base_settings;
    struct error error;
    AUTO(recording_writer) struct recording_writer *writer = record_open_output(settings, &error);
    struct download download = {writer, PREAMBLE_SIZE};
    AUTO_FREE char *with_ptrace = ptrace_command(record_command.name, arguments);
    struct remote_job job = {record_command.name,
                             arguments,
                             "output",
                             .take = take_recording,
                             .context = &download,
                             .ptrace_command = with_ptrace};
    int status;

    if (!writer)
        return command_fail(&error);
    if (!remote_run(remote, &job, &status, &error)) {
        if (recording_size(writer) > 0 && !*error.remedy)
            error_remedy(&error, "what was recorded until then is in %s",
                         settings->output ?: RECORDING_DEFAULT_PATH);
        return command_fail(&error);
    }
    if (!recording_flush(writer, &error) ||
        (recording_size(writer) > 0 && !record_show_result(settings, &error)))
        return command_fail(&error);
    return status;
}

static int run_record(void *parsed, const struct arguments *arguments)
{
    const struct host_record_settings *settings = parsed;
    struct error error;

    if (!remote_check(&settings->remote, &error) ||
        !guest_check_place(&settings->guest, settings->remote.destination, &error) ||
        !targets_check_operands(arguments, &error))
        return command_fail(&error);
    if (settings->guest.name)
        return record_in_guest(&settings->guest, arguments);
    if (settings->remote.destination)
        return record_over_ssh(&settings->remote, arguments);
    return record_command.run(arguments->base_settings, arguments);
}

const struct command host_record_command = {
    .name = "record",
    .base = &record_command,
    .usage = "[--ssh DEST | --guest NAME]",
    .examples = "$ record --ssh admin@db1 --sudo --name 'postgres*' -d 30\n"
                "$ record --guest web-1 --unit nginx -d 10\n",
    .groups =
        (const struct option_group[]){
            {"Elsewhere", remote_options, offsetof(struct host_record_settings, remote)},
            {"Through a collector", guest_options, offsetof(struct host_record_settings, guest)},
            {0},
        },
    .settings_size = sizeof(struct host_record_settings),
    .run = run_record,
};
