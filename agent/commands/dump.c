#include "agent/commands/dump.h"

#include "agent/commands/commands.h"
#include "agent/commands/shared_options.h"
#include "report/export/dump_output.h"
#include "report/export/output.h"
#include "report/profile/batch_loader.h"

struct dump_loading {
    struct profile *profile;
    struct segment segment;
    struct batch_loader loader;
};

static void dump_loading_auto(struct dump_loading *loading)
{
    profile_free(loading->profile);
    segment_release(&loading->segment);
    batch_loader_release(&loading->loader);
}

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    static const uint8_t only_run[RUN_ID_SIZE];
    struct dump_loading *loading = context;

    if (!segment_take(&loading->segment, batch, error))
        return false;
    if (batch->number == batch->segment_start)
        batch_loader_release(&loading->loader);

    uint32_t guest =
        batch_loader_add_machine(loading->profile, loading->segment.machine, NULL, NULL);

    batch_loader_add_batch(&loading->loader, loading->profile, &loading->segment, batch,
                           batch_header_of(only_run, guest, batch->start_wall_ns));
    return profile_check_size(loading->profile, error);
}

static bool print(struct profile *profile, bool json, struct error *error)
{
    profile_finish(profile);

    AUTO(thread_groups) struct thread_groups groups = thread_groups_of(profile);
    AUTO(output) struct output *output = output_new(NULL, error);

    if (!output)
        return false;
    if (!groups.thread_count)
        return error_set(error, "the targets ended before their threads could be read");
    (json ? dump_write_json : dump_write_text)(profile, &groups, output_stream(output));
    return output_commit(output, error);
}

int dump_run(struct dump_settings *settings, const struct arguments *arguments, dump_source *source,
             const void *context)
{
    AUTO(dump_loading)
    struct dump_loading loading = {.profile = thread_groups_new_profile(&settings->filter)};
    struct error error;

    if (!targets_finish(&settings->agent.targets, arguments, false, &settings->agent.duration,
                        &error))
        return command_fail(&error);
    if (selection_is_empty(&settings->agent.targets)) {
        error_usage(&error, "no target was given");
        error_remedy(&error, "give -p PID, --name PATTERN, --unit UNIT or --container NAME");
        return command_fail(&error);
    }
    if (!source(context, settings, &(struct agent_sink){take_batch, &loading}, &error) ||
        !print(loading.profile, settings->json, &error))
        return command_fail(&error);
    return EXIT_DONE;
}

static bool dump_here(UNUSED const void *context, struct dump_settings *settings,
                      const struct agent_sink *sink, struct error *error)
{
    agent_options_set_dump(&settings->agent);

    AUTO(agent) struct agent *agent = agent_new(&settings->agent, error);

    return agent && agent_run(agent, sink, error);
}

static int run(void *settings, const struct arguments *arguments)
{
    return dump_run(settings, arguments, dump_here, NULL);
}

#define FIELD(name) offsetof(struct dump_settings, name)

static const struct option_spec dump_options[] = {
    {"json", 0, NULL, option_flag, FIELD(json), "print one JSON object", NULL},
    {"no-kernel", 0, NULL, option_flag, FIELD(filter.hides_kernel), "leave out the kernel's frames",
     NULL},
    {"native", 0, NULL, option_flag, FIELD(filter.keeps_runtime_frames),
     "also show the functions of a language's runtime itself", NULL},
    {0},
};

const struct command dump_command = {
    .name = "dump",
    .summary = "show what each thread is doing right now",
    .usage = "TARGETS [--json]",
    .description =
        "Prints the state and the stack of every thread, with equal ones grouped. No thread\n"
        "is stopped or woken, so it also works on a deadlocked or stopped process.",
    .examples = "$ dump -p 812\n"
                "$ dump --unit gunicorn --no-kernel\n",
    .groups =
        (const struct option_group[]){
            {"Targets", target_options, FIELD(agent.targets)},
            {"Output", dump_options, 0},
            {0},
        },
    .settings_size = sizeof(struct dump_settings),
    .run = run,
};
