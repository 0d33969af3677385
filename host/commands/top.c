#include "agent/commands/ptrace_command.h"
#include "agent/commands/shared_options.h"
#include "common/clock.h"
#include "common/parse.h"
#include "common/terminal.h"
#include "host/commands/commands.h"
#include "host/commands/top_agent.h"
#include "host/store/store.h"
#include "host/top/display.h"

#include <unistd.h>

#define DEFAULT_FREQUENCY 499
#define SHORTEST_INTERVAL (100 * MILLISECOND)
#define LIVE_WINDOW (5 * SECOND)
#define LONGEST_LIVE_WINDOW (10 * MINUTE) /* its samples are held in memory */
#define STORE_WINDOW (30 * SECOND)        /* three of a stream's batches */

struct top_settings {
    struct agent_options agent;
    const char *store, *uri;
    struct schedule schedule;
    int64_t window;
    struct profile_filter filter;
    const char *by;
    bool plain;
};

#define SETTING(field) offsetof(struct top_settings, field)

static bool option_count(void *field, const char *text, struct error *error)
{
    return parse_number(text, 1, UINT32_MAX, field, error);
}

static const struct option_spec source_options[] = {
    {"store", 0, "STORE", option_text, SETTING(store),
     "the guests that stream to this store; targets then choose among their processes", NULL},
    {"connect", 'c', "URI", option_text, SETTING(uri),
     "this libvirt's domains, from outside: needs no agent or collector", NULL},
    {0},
};

/* Fewer than record has, whose -c is a period. */
static const struct option_spec rate_options[] = {
    {"frequency", 'F', "HZ", option_frequency, SETTING(agent.sampling.frequency),
     "samples for each second that a thread runs: 499", NULL},
    {"event", 'e', "EVENT", option_text, SETTING(agent.sampling.event),
     "sample this event, such as page-faults, in place of CPU time", NULL},
    {"sampler", 0, "SAMPLER", option_sampler, SETTING(agent.sampling.sampler),
     "auto (the default), hardware, timer, or ptrace, which can disturb the targets", NULL},
    {0},
};

static const struct option_spec filters[] = {
    {"role", 0, "PATTERN", option_texts, SETTING(filter.roles),
     "a server's processes with this role", NULL},
    {"thread", 0, "NAME|TID", option_texts, SETTING(filter.threads), "these threads", NULL},
    {"exclude", 0, "FUNCTION", option_texts, SETTING(filter.excluded),
     "samples without this function on the stack", NULL},
    {"exits", 0, NULL, option_flag, SETTING(filter.wants_exits),
     "the time that domains' VM exits take, in place of CPU time", NULL},
    {"no-kernel", 0, NULL, option_flag, SETTING(filter.hides_kernel),
     "charge time in the kernel to the function that entered it", NULL},
    {0},
};

static const struct option_spec display_options[] = {
    {"by", 0, "KEY[,KEY]", option_text, SETTING(by),
     "rank by name, service, unit, container, pod, user, cgroup, role, domain, or with --exits "
     "reason",
     NULL},
    {"interval", 'I', "TIME", option_refresh_interval, SETTING(schedule.interval),
     "between refreshes: 1s, or for a store 2s", NULL},
    {"window", 'w', "TIME", option_duration, SETTING(window),
     "how far back the figures reach: 5s, or for a store 30s", NULL},
    {"duration", 'd', "TIME", option_duration, SETTING(schedule.duration), "stop after this long",
     NULL},
    {"count", 'n', "N", option_count, SETTING(schedule.count), "stop after N refreshes", NULL},
    {"plain", 0, NULL, option_flag, SETTING(plain),
     "print pages of text, as for a pipe: one, unless there is -d, -n or a command", NULL},
    {0},
};

/* A store's processes have been sampled already, so what names targets chooses among them. */
static bool filter_by_targets(struct top_settings *settings, struct error *error)
{
    struct selection *targets = &settings->agent.targets;
    struct profile_filter *filter = &settings->filter;
    string_list *lists[MATCHER_KINDS] = {
        [MATCH_NAME] = &filter->names,     [MATCH_UNIT] = &filter->units,
        [MATCH_CGROUP] = &filter->cgroups, [MATCH_CONTAINER] = &filter->containers,
        [MATCH_POD] = &filter->pods,       [MATCH_USER] = &filter->users,
        [MATCH_DOMAIN] = &filter->domains,
    };

    if (targets->tids.count)
        return error_usage(error, "with --store, give --thread in place of -t");
    ARRAY_EACH (matcher, &targets->matchers)
        ARRAY_PUSH(lists[matcher->kind], matcher->text);
    ARRAY_EACH (pid, &targets->pids)
        ARRAY_PUSH(&filter->pids, *pid);
    selection_release(targets);
    return true;
}

static bool parse_key(const struct top_settings *settings, struct key *key, struct error *error)
{
    const struct profile_filter *filter = &settings->filter;

    if (settings->uri && (settings->by || filter->roles.count || filter->threads.count ||
                          filter->excluded.count || filter->wants_exits))
        return error_usage(error, "-c sees only whole domains, so --by and filters do not apply");
    if (!settings->by)
        return true;
    if (!key_parse(settings->by, key, error))
        return false;
    return (key->fields & ~CODE_FIELDS && !(key->fields & FIELD_WAIT)) ||
           error_usage(
               error,
               "top ranks groups of processes, each with its functions; for --by %s, use 'report'",
               settings->by);
}

static bool check_source(struct top_settings *settings, struct error *error)
{
    if (settings->store && !filter_by_targets(settings, error))
        return false;

    const struct sampling_options *sampling = &settings->agent.sampling;
    bool has_targets = !selection_is_empty(&settings->agent.targets);
    int sources = has_targets + !!settings->store + !!settings->uri;

    if (sources > 1)
        return error_usage(error, "give only one of targets, --store and -c");
    if (!sources && !(settings->store = store_at_hand())) {
        error_usage(error, "there is nothing to watch");
        return error_remedy(error, "give -p PID, --name PATTERN or --all; or --store STORE; or "
                                   "-c qemu:///system");
    }
    if (!has_targets && (sampling->frequency || sampling->event || sampling->sampler))
        return error_usage(error, "sampling options are of use only with targets");
    return true;
}

static bool settle_times(struct top_settings *settings, struct error *error)
{
    struct schedule *schedule = &settings->schedule;

    schedule->interval = schedule->interval ?: (settings->store ? 2 : 1) * SECOND;
    if (schedule->interval < SHORTEST_INTERVAL)
        return error_usage(error, "--interval must be at least 100ms");
    if (!settings->store && MAX(settings->window, schedule->interval) > LONGEST_LIVE_WINDOW)
        return error_usage(error, "without a store, --window and --interval can be at most 10m");
    settings->window = settings->window ?: settings->store ? STORE_WINDOW : LIVE_WINDOW;
    settings->window = MAX(settings->window, schedule->interval);

    settings->plain |= !terminal_is_interactive(STDOUT_FILENO) || !isatty(STDIN_FILENO);
    if (settings->plain && !schedule->count && !schedule->duration &&
        !settings->agent.targets.command)
        schedule->count = 1;
    /* A first page waits for a batch, also when the run has been cut short. */
    settings->agent.interval = MIN(schedule->interval, SECOND);
    settings->agent.default_frequency = DEFAULT_FREQUENCY;
    settings->agent.sampling.exits = settings->filter.wants_exits;
    return true;
}

static struct top_source *open_source(const struct top_settings *settings, struct error *error)
{
    if (settings->store)
        return store_source_new(settings->store, &settings->filter, settings->window, error);
    if (settings->uri)
        return libvirt_source_new(settings->uri, settings->window, error);
    return agent_source_new(&settings->agent, &settings->filter, settings->window, error);
}

static int run_top(void *context, const struct arguments *arguments)
{
    struct top_settings *settings = context;
    struct error error;
    struct key key = {0};
    int status = EXIT_DONE;

    settings->agent.ptrace_command = ptrace_command(top_command.name, arguments);
    if (!targets_finish(&settings->agent.targets, arguments, false, &settings->schedule.duration,
                        &error) ||
        !check_source(settings, &error) || !parse_key(settings, &key, &error) ||
        !settle_times(settings, &error))
        return command_fail(&error);

    AUTO(top_source) struct top_source *source = open_source(settings, &error);

    if (source && settings->by)
        source->start = (struct top_position){.level = LEVEL_GROUPS, .key = key};
    if (!source ||
        !(settings->plain ? display_plain : display_screen)(source, &settings->schedule, &error) ||
        (!settings->store && !settings->uri && !agent_source_finish(source, &status, &error)))
        return command_fail(&error);
    return status;
}

const struct command top_command = {
    .name = "top",
    .summary = "watch used and stolen CPU live: processes, guests or a host's domains",
    .usage = "TARGETS | --store STORE | -c URI",
    .description =
        "Ranks processes, a store's guests or a host's domains by the CPU that they use\n"
        "and lose, with their hottest functions and the likely cause of a loss. Figures\n"
        "are percentages of one CPU. The screen's last line lists the keys.\n"
        "\n"
        "With no source, it watches $VIRTPROF_STORE, or else the packaged collector's.",
    .examples = "$ top --all\n"
                "$ top --all --by service\n"
                "$ top -p $(pidof postgres)\n"
                "$ top --store /var/lib/virtprof\n"
                "$ top -c qemu:///system\n"
                "$ top -c qemu:///system --plain -I 10s -d 1h >delays.log",
    .groups =
        (const struct option_group[]){
            {"Targets", target_options, SETTING(agent.targets)},
            {"Or", source_options, 0},
            {"Sampling, of targets", rate_options, 0},
            {"Filters", filters, 0},
            {"Display", display_options, 0},
            {0},
        },
    .hints =
        (const struct usage_hint[]){
            {"-g --call-graph", "for call graphs: virtprof record, then virtprof report --tree"},
            {0}},
    .operands = OPERANDS_COMMAND,
    .settings_size = sizeof(struct top_settings),
    .run = run_top,
};
