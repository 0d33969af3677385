#include "host/commands/record_guest.h"

#include "agent/commands/record.h"
#include "agent/commands/shared_options.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/text.h"
#include "host/state/control_client.h"
#include "proto/recording.h"
#include "proto/segment.h"

#include <inttypes.h>

struct guest_download {
    const char *guest;
    struct recording_writer *writer;
    uint64_t samples, elapsed;
};

const struct option_spec guest_options[] = {
    {"guest", 0, "NAME", option_text, offsetof(struct guest_settings, name),
     "record in this guest, whose agent is connected to the collector and allows control", NULL},
    {"store", 0, "STORE", option_text, offsetof(struct guest_settings, store),
     "that collector's, unless it is the default; the recording is not stored there", NULL},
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
    log_status("%" PRIu64 " s, %" PRIu64 " samples from %s; Ctrl-C to finish",
               download->elapsed / SECOND, download->samples, download->guest);
    return recording_write_batch(download->writer, batch, error);
}

/* The order points into the options, and into `cgroups`. */
static Virtprof__Order write_order(const struct agent_options *options, const string_list *cgroups)
{
    const struct selection *targets = &options->targets;
    Virtprof__Order order = VIRTPROF__ORDER__INIT;

    order.pids = (uint32_t *)targets->pids.items;
    order.n_pids = targets->pids.count;
    order.names = (char **)targets->names.items;
    order.n_names = targets->names.count;
    order.units = (char **)targets->units.items;
    order.n_units = targets->units.count;
    order.cgroups = (char **)cgroups->items;
    order.n_cgroups = cgroups->count;
    order.all = targets->all;

    order.sampler = (char *)(options->sampling.sampler ?: "");
    order.event = (char *)(options->sampling.event ?: "");
    order.frequency = options->sampling.frequency;
    order.period = options->sampling.period;
    order.off_cpu = options->sampling.off_cpu;
    order.duration_ns = options->duration;
    return order;
}

static bool download_recording(const struct guest_settings *guest, const Virtprof__Order *order,
                               struct recording_writer *writer, struct error *error)
{
    AUTO_CLOSE int stop = signals_catch();
    struct guest_download download = {.guest = guest->name, .writer = writer};
    struct control_sink sink = {take_batch, &download, stop};
    bool is_done = control_record(state_location(guest->state, guest->store), guest->name, order,
                                  &sink, error);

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
    AUTO(array) string_list cgroups = {0};

    if (arguments->operand_count) {
        error_usage(error, "a host cannot make a guest's agent run a command");
        return error_remedy(error, "name running processes, or use --ssh in place of --guest");
    }
    if (!targets_finish(&settings->agent.targets, arguments, true, error))
        return false;
    /* As they were typed, since the parsed ones were looked up among this machine's mounts. */
    ARRAY_EACH (option, &arguments->given)
        if (text_equal(option->spec->name, "cgroup"))
            ARRAY_PUSH(&cgroups, option->value);

    Virtprof__Order order = write_order(&settings->agent, &cgroups);
    AUTO(recording_writer) struct recording_writer *writer = record_open_output(settings, error);

    return writer && download_recording(guest, &order, writer, error) &&
           record_show_result(settings, error);
}

int record_in_guest(const struct guest_settings *guest, const struct arguments *arguments)
{
    struct error error;

    return record(guest, arguments, &error) ? EXIT_DONE : command_fail(&error);
}
