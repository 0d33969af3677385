/* Setting an agent up and taking it down. main_loop.c has what happens in between. */
#include "agent/main_loop.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "probe/attach_check.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

/* A ring fills in tens of milliseconds, so the agent cannot wait its turn behind its targets. */
#define NICENESS (-15)

/* Both are best efforts, and come after the fork so that a command inherits neither. */
static void take_what_limits_allow(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    setpriority(PRIO_PROCESS, gettid(), NICENESS);
}

static void build_parts(struct agent *agent, const pid_list *found)
{
    const struct agent_options *options = agent->options;

    assess_machine(&agent->machine);
    machine_info_fill(&agent->machine_info, &agent->machine, &options->labels);
    agent->modules = module_cache_new();
    agent->walker = stack_walker_new(agent->modules);
    agent->batcher = batcher_new(agent->modules, &agent->machine_info.message);
    agent->processes = (struct process_table){
        .selection = &options->targets,
        .unmatched = selection_unmatched(&options->targets, found),
        .modules = agent->modules,
        .watcher = sampler_control_watcher(&agent->control),
    };
    agent->control.request = (struct plan_request){
        .options = options->sampling,
        .default_frequency = options->default_frequency,
        .is_continuous = options->is_continuous,
        .slowdown = 1,
    };
    agent->control.setting = (struct sampler_setting){
        .machine = &agent->machine,
        .processes = &agent->processes,
        .walker = agent->walker,
        .batcher = agent->batcher,
        .may_read_stacks = !options->is_continuous || options->sampling.off_cpu,
    };
    if (options->is_continuous)
        agent->proc_notify = proc_notify_new();
    if (options->sampling.off_cpu)
        agent->control.setting.waits = offcpu_new(&agent->processes, agent->walker, agent->batcher,
                                                  options->max_overhead / 100);
}

static bool adopt_command(struct agent *agent, struct error *error)
{
    struct process *process =
        process_table_adopt(&agent->processes, launch_pid(agent->launch), error);

    if (process)
        process->is_held = true;
    return process;
}

/* Refusals are warnings while some target is left. Otherwise the last of them is the error. */
static bool adopt_running(struct agent *agent, const pid_list *found, struct error *error)
{
    struct process_table *table = &agent->processes;
    struct error attempt;
    pid_t refused = 0;

    error_set(error, "the targets ended before they could be profiled");
    ARRAY_EACH (pid, found) {
        if (process_table_adopt(table, *pid, &attempt) || attempt.code == ESRCH)
            continue;
        if (refused)
            process_table_refuse(table, refused, error);
        refused = *pid;
        *error = attempt;
    }
    if (!table->total_count && (refused || !selection_is_live(table->selection)))
        return false;
    if (refused)
        process_table_refuse(table, refused, error);
    /* A child that was forked meanwhile has inherited nothing, and no record told of it. */
    if (found->count)
        process_table_search(table);
    return true;
}

static bool attach(struct agent *agent, const pid_list *found, struct error *error)
{
    if (!sampler_control_open(&agent->control, found, error))
        return false;
    sampler_control_set_unattended(&agent->control, true);
    return (!agent->launch || adopt_command(agent, error)) && adopt_running(agent, found, error);
}

/* No sampler gets at another user's process, and trying each would only repeat the warnings. */
static bool may_do_better(const struct agent *agent, const pid_list *found, int code)
{
    struct target_credentials subject;

    if (!sampler_control_has_fallback(&agent->control) || agent->processes.total_count || !code)
        return false;
    if (agent->launch || !is_denial(code))
        return true;
    target_credentials_gather(found->items[0], &subject);
    return attach_check_of_tracing(&subject) == 0;
}

/* A sampler that opens may yet attach to nothing. If none does, the best one's failure is told. */
static bool attach_by_any_plan(struct agent *agent, const pid_list *found, struct error *error)
{
    if (attach(agent, found, error))
        return true;
    for (struct error last = *error; may_do_better(agent, found, last.code);) {
        sampler_control_close(&agent->control);
        error_prefix(&last, "failed");
        sampler_control_fall_back(&agent->control, last.message);
        map_release(&agent->processes.refused);
        agent->processes.refusal_count = 0;
        if (attach(agent, found, &last))
            return true;
    }
    return false;
}

/* Whether perf is what failed, the choice was ours, and ptrace would get at some target. */
static bool could_use_ptrace(const struct agent *agent, const pid_list *found, int code)
{
    const struct sampling_options *asked = &agent->options->sampling;
    struct target_credentials subject;

    if (asked->sampler || asked->event || !agent->machine.samplers[SAMPLER_PTRACE].works ||
        (agent->machine.sampler != SAMPLER_NONE && !code))
        return false;
    ARRAY_EACH (pid, found) {
        target_credentials_gather(*pid, &subject);
        if (attach_check_of_tracing(&subject) == 0)
            return true;
    }
    return agent->launch || !found->count;
}

static void suggest_ptrace(const char *command, struct error *error)
{
    AUTO_FREE char *advice = text_format("%s%s" PTRACE_CAVEAT "\nto accept that, ", error->remedy,
                                         *error->remedy ? "\nor sample without perf; but " : "");
    AUTO_FREE char *exact = command ? text_format("%srun: %s", advice, command) : NULL;

    /* A command that was cut short would be another command. */
    if (exact && strlen(exact) < sizeof(error->remedy))
        error_remedy(error, "%s", exact);
    else
        error_remedy(error, "%sadd --sampler ptrace to the options", advice);
}

/* A service that is down may be about to start, so a run with an end of its own waits for it. */
static bool check_for_match(const struct agent_options *options, const pid_list *found,
                            struct error *error)
{
    if (found->count || options->targets.command)
        return true;
    selection_explain_no_match(&options->targets, error);
    if (!options->duration && !options->is_continuous)
        return false;
    log_warning("%s; waiting for one", error->message);
    return true;
}

static bool set_up(struct agent *agent, struct error *error)
{
    const struct agent_options *options = agent->options;
    AUTO(array) pid_list found = {0};

    if (agent->stop_request < 0)
        return error_system(error, errno, "cannot start the agent");
    if (!sampler_plan_check(&options->sampling, error) ||
        !selection_find_first(&options->targets, &found, error) ||
        !check_for_match(options, &found, error))
        return false;
    if (options->targets.command && !(agent->launch = launch_new(options->targets.command, error)))
        return false;
    take_what_limits_allow();
    build_parts(agent, &found);
    if (found.count || agent->launch)
        selection_warn_of_unmatched(&agent->processes.unmatched);
    if (sampler_control_plan(&agent->control, error) && attach_by_any_plan(agent, &found, error))
        return true;
    if (could_use_ptrace(agent, &found, error->code))
        suggest_ptrace(agent->options->ptrace_command, error);
    return false;
}

struct agent *agent_new(const struct agent_options *options, struct error *error)
{
    AUTO(agent) struct agent *agent = NEW(struct agent);

    agent->options = options;
    agent->stop_request = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return set_up(agent, error) ? TAKE(agent) : NULL;
}

void agent_free(struct agent *agent)
{
    if (!agent)
        return;
    sampler_control_close(&agent->control);
    launch_free(agent->launch);
    proc_notify_free(agent->proc_notify);
    guest_clocks_free(agent->clocks);
    offcpu_free(agent->control.setting.waits);
    batcher_free(agent->batcher);
    stack_walker_free(agent->walker);
    process_table_release(&agent->processes);
    module_cache_free(agent->modules);
    machine_info_release(&agent->machine_info);
    descriptor_auto(&agent->stop_request);
    free(agent);
}

void agent_stop(struct agent *agent)
{
    int interrupted_errno = errno;

    eventfd_write(agent->stop_request, 1);
    errno = interrupted_errno;
}

struct agent_progress agent_progress(const struct agent *agent)
{
    return (struct agent_progress){
        .elapsed = (agent->ended ? agent->ended : clock_monotonic()) - agent->began,
        .samples = batcher_sample_count(agent->batcher),
        .lost = batcher_loss_count(agent->batcher),
        .processes = agent->processes.live_count,
        .processes_ever = agent->processes.total_count,
    };
}

const Virtprof__Machine *agent_machine(const struct agent *agent)
{
    return &agent->machine_info.message;
}

int agent_command_status(struct agent *agent)
{
    if (!agent->launch)
        return 0;

    int64_t duration = agent->options->duration;
    bool is_out_of_time =
        duration && agent->ended - agent->began >= duration && !launch_has_ended(agent->launch);
    int status = launch_terminate(agent->launch, is_out_of_time);

    return is_out_of_time ? 0 : status;
}
