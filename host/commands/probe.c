#include "agent/commands/commands.h"
#include "common/text.h"
#include "host/commands/commands.h"
#include "host/remote/remote.h"
#include "probe/platform/capture_folder.h"
#include "probe/platform/facts.h"

static bool save_facts(void *folder, const char *name, char *text, struct error *error)
{
    return capture_save_file(folder, name, text_trim(text), error);
}

static bool probe_over_ssh(const struct remote_settings *remote, const struct arguments *arguments,
                           int *status, struct error *error)
{
    const char *capture = remote_option_value(arguments, "capture");
    struct remote_job job = {probe_command.name, arguments, capture ? "capture" : NULL,
                             .take_file = save_facts, .context = (void *)capture};

    if (remote_option_value(arguments, "from")) {
        error_usage(error, "--ssh looks at another machine, and --from at a capture");
        return error_remedy(error, "give one of them");
    }
    return (!capture || capture_check_unused(capture, error)) &&
           remote_run(remote, &job, status, error);
}

static int run_probe(void *parsed, const struct arguments *arguments)
{
    const struct remote_settings *remote = parsed;
    struct error error;
    int status = EXIT_FAILED;

    if (!remote_check(remote, &error))
        return command_fail(&error);
    if (!remote->destination)
        return probe_command.run(arguments->base_settings, arguments);
    return probe_over_ssh(remote, arguments, &status, &error) ? status : command_fail(&error);
}

const struct command host_probe_command = {
    .name = "probe",
    .base = &probe_command,
    .usage = "[--ssh DEST]",
    .examples = "$ probe --ssh ec2-user@10.0.0.7 --sudo\n",
    .groups = (const struct option_group[]){{"Elsewhere", remote_options, 0}, {0}},
    .settings_size = sizeof(struct remote_settings),
    .run = run_probe,
};
