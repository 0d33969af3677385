#include "host/commands/record_guest.h"

#include "agent/commands/record.h"
#include "agent/commands/shared_options.h"
#include "agent/uplink/record_request.h"
#include "common/cli/number_format.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/text.h"
#include "host/state/control_client.h"
#include "proto/recording.h"
#include "proto/segment.h"

#include <inttypes.h>

struct guest_download {
    int64_t duration; /* or 0 */
    const char *guest;
    struct recording_writer *writer;
    uint64_t samples, elapsed;
};

const struct option_spec guest_options[] = {
    {"guest", 0, "NAME", option_text, offsetof(struct guest_settings, name),
     "in this guest, whose agent is connected to the collector and allows control", NULL},
    {"store", 0, "STORE", option_text, offsetof(struct guest_settings, store),
     "that collector's, unless it is the default; nothing is stored there", NULL},
    {"state", 0, "DIR", option_text, offsetof(struct guest_settings, state),
     "that collector's, if it was given one", NULL},
    {0},
};

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    struct guest_download *download = context;

    if (batch->machine)
        batch->machine->hostname = (char *)download->guest;
    download->samples += batch_sample_count(batch);
    download->elapsed += batch->duration_ns;
    log_status("%s, %" PRIu64 " samples from %s; Ctrl-C to finish",
               format_progress((int64_t)download->elapsed, download->duration).text,
               download->samples, download->guest);
    return recording_write_batch(download->writer, batch, error);
}

static bool download_recording(const struct guest_settings *guest, const Virtprof__Order *order,
                               struct recording_writer *writer, struct error *error)
{
    AUTO_CLOSE int stop = signals_catch();
    struct guest_download download = {
        .guest = guest->name, .writer = writer, .duration = (int64_t)order->duration_ns};
    struct control_sink sink = {take_batch, &download, stop};
    bool is_done = control_record(state_location(guest->state, guest->store), guest->name,
                                  VIRTPROF__QUESTION__QUESTION_RECORD, order, &sink, error);

    log_status_clear();
    if (is_done)
        return recording_write_end(writer, error);
    if (download.samples && !*error->remedy)
        error_remedy(error, "the recording has the %" PRIu64 " samples that came before",
                     download.samples);
    return error_prefix(error, "cannot record in %s", guest->name);
}

static bool record(const struct guest_settings *guest, const struct arguments *arguments,
                   struct error *error)
{
    struct record_settings *settings = arguments->base_settings;

    if (!targets_finish(&settings->agent.targets, arguments, true, &settings->agent.duration,
                        error))
        return false;
    if (settings->agent.targets.command) {
        error_usage(error, "a host cannot make a guest's agent run a command");
        return error_remedy(error, "name running processes, or use --ssh in place of --guest");
    }
    if (settings->repeat > 1)
        return error_usage(error, "--repeat cannot be combined with --guest");
    if (settings->guest_kallsyms.count)
        return error_usage(
            error,
            "--guest-kallsyms goes with --domain, which records on the host, and not with --guest");

    AUTO(recording_writer) struct recording_writer *writer = record_open_output(settings, error);
    Virtprof__Order *order = record_request_make(&settings->agent);
    bool is_done = writer && download_recording(guest, order, writer, error);

    virtprof__order__free_unpacked(order, NULL);
    return is_done && record_show_result(settings, error);
}

bool guest_check_place(const struct guest_settings *guest, const char *destination,
                       struct error *error)
{
    if (guest->name && destination)
        return error_usage(error, "give --guest or --ssh, not both");
    if (!guest->name && (guest->store || guest->state)) {
        error_usage(
            error,
            "--store and --state only say where to find the agent of a --guest or a --domain");
        return error_remedy(error, "to put a recording in a store, use 'virtprof import'");
    }
    return true;
}

int record_in_guest(const struct guest_settings *guest, const struct arguments *arguments)
{
    struct error error;

    return record(guest, arguments, &error) ? EXIT_DONE : command_fail(&error);
}
