/* The agent's `dump`, which can also be of another machine. */
#include "agent/commands/dump.h"
#include "agent/commands/commands.h"
#include "agent/uplink/record_request.h"
#include "common/log.h"
#include "host/commands/commands.h"
#include "host/commands/record_guest.h"
#include "host/remote/remote.h"
#include "host/state/control_client.h"

struct host_dump_settings {
    struct remote_settings remote;
    struct guest_settings guest;
};

struct guest_dump {
    const char *guest;
    const struct agent_sink *sink;
};

/* The agent's warnings went to its own log. */
static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    const struct guest_dump *dump = context;

    if (batch->machine)
        batch->machine->hostname = (char *)dump->guest;
    for (size_t i = 0; i < batch->n_notes; i++)
        log_warning("%s", batch->notes[i]->text);
    return dump->sink->take(dump->sink->context, batch, error);
}

static bool dump_in_guest(const void *context, struct dump_settings *settings,
                          const struct agent_sink *sink, struct error *error)
{
    const struct guest_settings *guest = context;
    Virtprof__Order *order = record_request_make(&settings->agent);
    struct control_sink download = {take_batch, &(struct guest_dump){guest->name, sink}, -1};
    bool is_done = control_record(state_location(guest->state, guest->store), guest->name,
                                  VIRTPROF__QUESTION__QUESTION_DUMP, order, &download, error);

    virtprof__order__free_unpacked(order, NULL);
    return is_done || error_prefix(error, "cannot dump in %s", guest->name);
}

static int run_dump(void *parsed, const struct arguments *arguments)
{
    const struct host_dump_settings *settings = parsed;
    struct remote_job job = {.command = dump_command.name, .arguments = arguments};
    struct error error;
    int status;

    if (!remote_check(&settings->remote, &error) ||
        !guest_check_place(&settings->guest, settings->remote.destination, &error))
        return command_fail(&error);
    if (settings->guest.name)
        return dump_run(arguments->base_settings, arguments, dump_in_guest, &settings->guest);
    if (settings->remote.destination)
        return remote_run(&settings->remote, &job, &status, &error) ? status : command_fail(&error);
    return dump_command.run(arguments->base_settings, arguments);
}

const struct command host_dump_command = {
    .name = "dump",
    .base = &dump_command,
    .usage = "[--ssh DEST | --guest NAME]",
    .examples = "$ dump --ssh admin@db1 --sudo --unit postgresql\n"
                "$ dump --guest web-1 --container shop --json\n",
    .groups =
        (const struct option_group[]){
            {"Elsewhere", remote_options, offsetof(struct host_dump_settings, remote)},
            {"Through a collector", guest_options, offsetof(struct host_dump_settings, guest)},
            {0},
        },
    .settings_size = sizeof(struct host_dump_settings),
    .run = run_dump,
};
