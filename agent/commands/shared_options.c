#include "agent/commands/shared_options.h"

#include "common/file.h"
#include "common/log.h"
#include "common/parse.h"
#include "common/quantity.h"
#include "common/shutdown.h"
#include "common/signals.h"
#include "common/text.h"
#include "probe/assessment.h"

#define HIGHEST_FREQUENCY 100000 /* the kernel's timer fires at most every 10 us */
#define HEADROOM \
    0.94 /* a timer runs a little faster than asked, and must not be throttled for it */
#define REPEAT_LIMIT 1000

static bool add_matcher(struct selection *targets, enum matcher_kind kind, const char *text,
                        struct error *error)
{
    if (!option_text(&text, text, error))
        return false;
    ARRAY_PUSH(&targets->matchers, matcher_of(kind, text));
    return true;
}

#define DEFINE_MATCHER_OPTION(name, kind)                                  \
    static bool name(void *targets, const char *text, struct error *error) \
    {                                                                      \
        return add_matcher(targets, kind, text, error);                    \
    }

DEFINE_MATCHER_OPTION(option_name, MATCH_NAME)
DEFINE_MATCHER_OPTION(option_unit, MATCH_UNIT)
DEFINE_MATCHER_OPTION(option_cgroup, MATCH_CGROUP)
DEFINE_MATCHER_OPTION(option_container, MATCH_CONTAINER)
DEFINE_MATCHER_OPTION(option_pod, MATCH_POD)
DEFINE_MATCHER_OPTION(option_user, MATCH_USER)
DEFINE_MATCHER_OPTION(option_domain, MATCH_DOMAIN)

static bool option_threads(void *targets, const char *text, struct error *error)
{
    AUTO(array) pid_list tids = {0};

    if (!parse_pids(text, &tids, error))
        return false;
    ARRAY_EACH (tid, &tids)
        selection_add_thread(targets, *tid);
    return true;
}

const struct option_spec target_options[] = {
    {"pid", 'p', "PID[,PID...]", option_pids, offsetof(struct selection, pids),
     "these processes, with their threads and children", option_looks_like_pids},
    {"tid", 't', "TID[,TID...]", option_threads, 0,
     "these threads, and no others of their processes", option_looks_like_pids},
    {"name", 0, "PATTERN", option_name, 0,
     "processes whose name or program fits this shell pattern, also those that start later",
     option_repeats},
    {"unit", 0, "UNIT", option_unit, 0, "a systemd unit's processes, across restarts",
     option_repeats},
    {"container", 0, "NAME|ID", option_container, 0, "a container's processes, across restarts",
     option_repeats},
    {"pod", 0, "[NAMESPACE/]NAME", option_pod, 0, "a Kubernetes pod's processes", option_repeats},
    {"user", 'u', "USER", option_user, 0, "a user's processes", option_repeats},
    {"cgroup", 0, "PATH", option_cgroup, 0, "the processes in and below a cgroup", option_repeats},
    {"domain", 0, "NAME", option_domain, 0,
     "on a host: a virtual machine's processes, across restarts", option_repeats},
    {"all", 'a', NULL, option_flag, offsetof(struct selection, all),
     "every process, and the kernel's threads", NULL},
    {0},
};

bool option_frequency(void *field, const char *text, struct error *error)
{
    uint64_t frequency;

    if (text_equal(text, "max")) {
        int64_t allowed =
            file_read_number(HIGHEST_FREQUENCY, "/proc/sys/kernel/perf_event_max_sample_rate");

        frequency = MAX((int64_t)(HEADROOM * (double)MIN(allowed, HIGHEST_FREQUENCY)), 1);
    } else if (!parse_frequency(text, HIGHEST_FREQUENCY, &frequency, error)) {
        return false;
    }
    *(uint32_t *)field = frequency;
    return true;
}

bool option_repeat(void *field, const char *text, struct error *error)
{
    return parse_number(text, 1, REPEAT_LIMIT, field, error);
}

static bool option_events(void *field, const char *text, struct error *error)
{
    char **list = field;
    AUTO_FREE char *earlier = *list;

    *list = earlier ? text_format("%s,%s", earlier, text) : text_copy(text);
    return option_text(&text, text, error);
}

static bool option_period(void *field, const char *text, struct error *error)
{
    return parse_count(text, LONGEST_PERIOD, field, error);
}

bool option_sampler(void *field, const char *text, struct error *error)
{
    bool is_auto = text_equal(text, "auto");

    *(const char **)field = is_auto ? NULL : text;
    return is_auto || sampler_named(text) != SAMPLER_NONE ||
           error_usage(error, "'%s' is none of auto, hardware, timer and ptrace", text);
}

const struct option_spec sampling_options[] = {
    {"frequency", 'F', "HZ", option_frequency, offsetof(struct sampling_options, frequency),
     "samples for each second that a thread runs, or 'max'", NULL},
    {"event", 'e', "EVENT[,EVENT...]", option_events, offsetof(struct sampling_options, event),
     "sample these, such as cycles, page-faults, sched:sched_switch or 'block:*'; 'list' shows "
     "those that work",
     option_repeats},
    {"period", 'c', "PERIOD", option_period, offsetof(struct sampling_options, period),
     "one sample every PERIOD events, in place of -F", NULL},
    {"sampler", 0, "SAMPLER", option_sampler, offsetof(struct sampling_options, sampler),
     "auto (the default: hardware or timer), hardware, timer, or ptrace, which can disturb the "
     "targets; one that is named never falls back",
     NULL},
    {"off-cpu", 0, NULL, option_flag, offsetof(struct sampling_options, off_cpu),
     "also record where threads wait, and for how long", NULL},
    {"exits", 0, NULL, option_flag, offsetof(struct sampling_options, exits),
     "on a KVM host: also count and time the guests' VM exits", NULL},
    {0},
};

static bool follows_separator(const struct arguments *arguments)
{
    for (char **word = arguments->typed; *word != arguments->operands[0]; word++)
        if (text_equal(*word, "--"))
            return true;
    return false;
}

static const struct option_spec *last_target_option(const struct arguments *arguments)
{
    const struct option_spec *last = NULL;

    ARRAY_EACH (option, &arguments->given) {
        TABLE_EACH (spec, target_options)
            if (option->spec == spec)
                last = spec;
    }
    return last;
}

/* As in `-p 812 -- sleep 10`, which is how perf is told for how long. 0 for any other command. */
static int64_t sleep_duration(const struct arguments *arguments)
{
    int64_t duration;

    if (arguments->operand_count != 2 || !last_target_option(arguments) ||
        !text_equal(text_basename(arguments->operands[0]), "sleep"))
        return 0;
    return parse_duration(arguments->operands[1], &duration, &(struct error){0}) ? duration : 0;
}

bool targets_check_operands(const struct arguments *arguments, struct error *error)
{
    const struct option_spec *target = last_target_option(arguments);

    if (!arguments->operand_count || !target || follows_separator(arguments) ||
        sleep_duration(arguments))
        return true;
    error_usage(error, "'%s' follows --%s, and could be another target or a command to run",
                arguments->operands[0], target->name);
    return error_remedy(error, "give each target its own option, as in --name A --name B, and "
                               "quote patterns\nto run a command beside them, put -- before it");
}

bool targets_finish(struct selection *targets, const struct arguments *arguments, bool required,
                    int64_t *duration, struct error *error)
{
    int64_t sleep = sleep_duration(arguments);

    if (!targets_check_operands(arguments, error))
        return false;
    if (sleep)
        *duration = *duration ? MIN(*duration, sleep) : sleep;
    else if (arguments->operand_count)
        targets->command = arguments->operands;
    if (targets->command && selection_has_running(targets) && !targets->all)
        log_note("%s is a target too, beside the others; for a length alone, give -d",
                 *targets->command);
    if (!required || !selection_is_empty(targets))
        return true;
    error_usage(error, "no target was given");
    return error_remedy(
        error, "give -p PID, --name PATTERN, --unit UNIT, --container NAME, -u USER, --domain NAME "
               "or --all, or a command after --");
}

bool repeat_check(uint64_t count, const struct selection *targets, int64_t duration,
                  struct error *error)
{
    if (count <= 1 || targets->command || duration)
        return true;
    error_usage(error, "--repeat needs runs that end by themselves");
    return error_remedy(error, "give a command after --, or a length with -d");
}

static struct agent *_Atomic signalled_agent;

static void stop_agent(UNUSED int signal)
{
    struct agent *agent = signalled_agent;

    shutdown_note_signal();
    if (agent)
        agent_stop(agent);
}

void stop_on_signals(struct agent *agent)
{
    struct sigaction action = {.sa_handler = agent ? stop_agent : SIG_DFL, .sa_flags = SA_RESTART};

    signalled_agent = agent;
    signals_handle(&action);
}
