/* Setting an agent up and taking it down. supervisor.c has what happens in between. */
#include "agent/supervisor.h"

#include "agent/target/vmm.h"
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

void agent_options_set_dump(struct agent_options *options)
{
    options->sampling.is_dump = true;
    options->default_frequency = DUMP_FREQUENCY;
    options->interval = SECOND;
    options->duration = 0;
}

/* Both are best efforts. Our own children inherit them, and a command does not. */
static void take_what_limits_allow(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    setpriority(PRIO_PROCESS, gettid(), NICENESS);
}

/* Whether perf is what failed, the choice was ours, and ptrace would get at some target. */
static bool could_use_ptrace(const struct agent *agent, const pid_list *found, int code)
{
    const struct sampling_options *asked = &agent->options->sampling;
    struct target_credentials subject;

    if (asked->sampler || asked->event || asked->exits ||
        !agent->machine.samplers[SAMPLER_PTRACE].works ||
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

static bool expects_domains(const struct agent_options *options, const pid_list *found)
{
    char **command = options->targets.command;

    if (!kvm_is_loaded())
        return false;
    if (options->sampling.exits || (command && vmm_is_qemu(text_basename(*command))))
        return true;
    ARRAY_EACH (matcher, &options->targets.matchers)
        if (matcher->kind == MATCH_DOMAIN)
            return true;
    ARRAY_EACH (pid, found)
        if (vmm_read(*pid, NULL, &(struct vmm){0}))
            return true;
    return false;
}

static bool set_up(struct agent *agent, struct error *error)
{
    const struct agent_options *options = agent->options;
    AUTO(array) pid_list found = {0};

    if (agent->stop_request < 0)
        return error_system(error, errno, "cannot start the agent");
    if (!sampler_plan_check(&options->sampling, &agent->request.events, error) ||
        (options->targets.command &&
         !(agent->launch = launch_new(options->targets.command, error))))
        return false;
    take_what_limits_allow();
    agent->broker =
        broker_new(&options->targets, agent->launch ? launch_pid(agent->launch) : 0, &found, error);
    if (!agent->broker || !check_for_match(options, &found, error))
        return false;
    agent->tracing = (struct tracer_service){agent->broker, .selection = &options->targets};
    agent->request.has_domains = expects_domains(options, &found);
    if (agent_plan(agent, error) && agent_start_best_worker(agent, &found, error))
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
    agent->worker.child = NO_CHILD;
    agent->deadline = INT64_MAX;
    agent->request = (struct plan_request){
        .options = options->sampling,
        .default_frequency = options->default_frequency,
        .is_continuous = options->is_continuous,
        .max_overhead = options->max_overhead,
        .slowdown = 1,
    };
    return set_up(agent, error) ? TAKE(agent) : NULL;
}

void agent_free(struct agent *agent)
{
    if (!agent)
        return;
    agent_end_worker(agent, WORKER_EXIT_PATIENCE);
    broker_free(agent->broker);
    launch_free(agent->launch);
    worker_blame_release(&agent->blame);
    buffer_release(&agent->handover);
    ARRAY_RELEASE(&agent->request.events);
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
    return agent->progress;
}

const Virtprof__Machine *agent_machine(const struct agent *agent)
{
    return &agent->machine_info.message;
}

int agent_command_status(struct agent *agent)
{
    if (!agent->launch)
        return 0;

    bool is_out_of_time = agent->batch_end >= agent->deadline && !launch_has_ended(agent->launch);
    int status = launch_terminate(agent->launch, is_out_of_time);

    return is_out_of_time ? 0 : status;
}
