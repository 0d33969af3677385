#include "agent/commands/commands.h"
#include "agent/commands/shared_options.h"
#include "host/commands/commands.h"
#include "host/remote/remote.h"
#include "report/export/output.h"

struct results {
    struct output *output;
    bool has_any;
};

static bool take_results(void *context, const void *bytes, size_t size, UNUSED struct error *error)
{
    struct results *results = context;

    fwrite(bytes, 1, size, output_stream(results->output)); /* committing tells of a failure */
    fflush(output_stream(results->output));
    results->has_any = true;
    return true;
}

static int run_stat(void *parsed, const struct arguments *arguments)
{
    const struct remote_settings *remote = parsed;
    struct error error;
    int status;

    if (!remote_check(remote, &error) || !targets_check_operands(arguments, &error))
        return command_fail(&error);
    if (!remote->destination)
        return stat_command.run(arguments->base_settings, arguments);

    const char *path = remote_option_value(arguments, "output");
    AUTO(output) struct output *output = output_new(path, &error);
    struct results results = {.output = output};
    struct remote_job job = {stat_command.name, arguments, path ? "output" : NULL,
                             .take = take_results, .context = &results};

    if (!output || !remote_run(remote, &job, &status, &error) ||
        (results.has_any && !output_commit(output, &error)))
        return command_fail(&error);
    return status;
}

const struct command host_stat_command = {
    .name = "stat",
    .base = &stat_command,
    .usage = "[--ssh DEST]",
    .examples = "$ stat --ssh admin@db1 --sudo --name 'postgres*' -d 10\n",
    .groups = (const struct option_group[]){{"Elsewhere", remote_options, 0}, {0}},
    .settings_size = sizeof(struct remote_settings),
    .run = run_stat,
};
