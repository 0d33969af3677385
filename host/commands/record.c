#include "agent/commands/record.h"
#include "agent/commands/commands.h"
#include "agent/commands/ptrace_command.h"
#include "agent/commands/shared_options.h"
#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/log.h"
#include "host/commands/commands.h"
#include "host/commands/domain_targets.h"
#include "host/commands/guest_agents.h"
#include "host/commands/record_guest.h"
#include "host/remote/remote.h"
#include "host/state/state_dir.h"
#include "proto/recording.h"

#include <inttypes.h>

struct host_record_settings {
    struct remote_settings remote;
    struct guest_settings guest;
    const char *libvirt;
};

struct download {
    struct recording_writer *writer;
    const struct record_settings *settings;
    int64_t began;        /* when the first bytes came, which are of the first second */
    size_t preamble_left; /* the writer makes its own */
};

static bool take_recording(void *context, const void *bytes, size_t size, struct error *error)
{
    struct download *download = context;
    size_t skipped = MIN(size, download->preamble_left);

    download->preamble_left -= skipped;
    download->began = download->began ?: clock_monotonic() - SECOND;
    if (!download->settings->is_quiet)
        log_status(
            "%s, %" PRIu64 " KiB; Ctrl-C to finish",
            format_progress(clock_monotonic() - download->began,
                            download->settings->repeat > 1 ? 0 : download->settings->agent.duration)
                .text,
            howmany(recording_size(download->writer) + size, KIB));
    return size == skipped ||
           recording_write_frames(download->writer, (const char *)bytes + skipped, size - skipped,
                                  error);
}

static int record_over_ssh(const struct remote_settings *remote, const struct arguments *arguments)
{
    const struct record_settings *settings = arguments->base_settings;
    struct error error;
    AUTO(recording_writer) struct recording_writer *writer = record_open_output(settings, &error);
    struct download download = {writer, settings, .preamble_left = PREAMBLE_SIZE};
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

    bool is_done = remote_run(remote, &job, &status, &error);

    log_status_clear();
    if (!is_done) {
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

static bool looks_into_guests(const struct agent_options *options)
{
    ARRAY_EACH (matcher, &options->targets.matchers)
        if (matcher->kind == MATCH_DOMAIN)
            return true;
    return options->sampling.exits;
}

static int record_domains(const struct host_record_settings *host,
                          const struct arguments *arguments)
{
    struct record_settings *settings = arguments->base_settings;
    const struct guest_settings *place = &host->guest;
    AUTO(domain_targets) struct domain_targets found = {0};
    struct error error;
    AUTO(guest_agents)
    struct guest_agents *agents =
        guest_agents_new(state_location(place->state, place->store), &settings->agent, &error);

    if (!agents && (place->state || place->store))
        log_warning("no guest's agent can name its code: %s", error.message);
    if (host->libvirt &&
        !domain_targets_resolve(&found, host->libvirt, &settings->agent.targets, &error))
        return command_fail(&error);
    settings->informer = (struct guest_informer *)agents;
    return record_command.run(settings, arguments);
}

static int run_record(void *parsed, const struct arguments *arguments)
{
    const struct host_record_settings *settings = parsed;
    const struct record_settings *base = arguments->base_settings;
    bool is_of_domains =
        looks_into_guests(&base->agent) && !settings->guest.name && !settings->remote.destination;
    struct error error;

    if (!remote_check(&settings->remote, &error) ||
        (!is_of_domains &&
         !guest_check_place(&settings->guest, settings->remote.destination, &error)) ||
        !targets_check_operands(arguments, &error))
        return command_fail(&error);
    if (is_of_domains)
        return record_domains(settings, arguments);
    if (settings->libvirt) {
        error_usage(&error, "--libvirt only says where to find a --domain of this machine");
        return command_fail(&error);
    }
    if (settings->guest.name)
        return record_in_guest(&settings->guest, arguments);
    if (settings->remote.destination)
        return record_over_ssh(&settings->remote, arguments);
    return record_command.run(arguments->base_settings, arguments);
}

static const struct option_spec domain_options[] = {
    {"libvirt", 0, "URI", option_text, offsetof(struct host_record_settings, libvirt),
     "find each --domain through this libvirt, and not by its name in /proc", NULL},
    {0},
};

const struct command host_record_command = {
    .name = "record",
    .base = &record_command,
    .usage = "[--ssh DEST | --guest NAME]",
    .examples = "$ record --ssh admin@db1 --sudo --name 'postgres*' -d 30\n"
                "$ record --guest web-1 --unit nginx -d 10\n",
    .groups =
        (const struct option_group[]){
            {"Elsewhere", remote_options, offsetof(struct host_record_settings, remote)},
            {"On a host", domain_options, 0},
            {"Through a collector", guest_options, offsetof(struct host_record_settings, guest)},
            {0},
        },
    .settings_size = sizeof(struct host_record_settings),
    .run = run_record,
};
