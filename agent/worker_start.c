/* Choosing a plan, and starting a worker with it. */
#include "agent/supervisor.h"

#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "probe/attach_check.h"

#include <errno.h>
#include <sys/mman.h>

#define ATTEMPTS 8 /* of which each gets past one more input */

bool agent_plan(struct agent *agent, struct error *error)
{
    int64_t highest = file_read_number(UINT32_MAX, "/proc/sys/kernel/perf_event_max_sample_rate");

    assess_machine(&agent->machine);
    machine_info_fill(&agent->machine_info, &agent->machine, &agent->options->labels);
    agent->request.highest_frequency = MIN(MAX(highest, 1), UINT32_MAX);
    if (!fallback_chain_plan(&agent->request, &agent->machine, &agent->chain, error))
        return false;

    /* The probe has tried cycles and the timer. Any other counter may open, and yet be dead. */
    ARRAY_EACH (event, &agent->request.events) {
        bool was_tried = event->is_cycles && event == agent->request.events.items;

        if (event->is_hardware && !was_tried && !event_can_sample(event, error))
            return false;
    }
    return true;
}

int agent_end_worker(struct agent *agent, int64_t patience)
{
    struct running_worker *worker = &agent->worker;

    tracer_service_stop(&agent->tracing);

    int status = child_finish(&worker->child, patience);

    if (worker->status) {
        double slowdown = worker->status->slowdown;

        if (slowdown >= 1 && slowdown <= HIGHEST_SLOWDOWN)
            agent->request.slowdown = slowdown;
        munmap((void *)worker->status, sizeof(*worker->status));
    }
    *worker = (struct running_worker){.child = NO_CHILD};
    return status;
}

char *agent_dismiss_worker(struct agent *agent)
{
    struct running_worker *worker = &agent->worker;
    AUTO_FREE char *input = worker_blame_input(&agent->blame, worker->status);
    bool hangs = worker->hangs;
    int status = agent_end_worker(agent, hangs ? 0 : WORKER_EXIT_PATIENCE);
    AUTO_FREE char *end = child_describe_end(hangs ? CHILD_ABANDONED : status);

    if (!input)
        return text_format("the agent's worker %s", end);
    return text_format("the agent's worker %s while reading %s, which is left unread from now on",
                       end, input);
}

static bool fork_worker(struct agent *agent, const pid_list *first_targets, struct error *error)
{
    struct sampler_plan *plan = &agent->chain.plans[agent->chain.current];
    void *shared = mmap(NULL, sizeof(struct worker_status), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct worker_job job = {
        .options = agent->options,
        .machine = &agent->machine,
        .described = &agent->machine_info.message,
        .request = agent->request,
        .plan = plan,
        .has_fallback = fallback_chain_has_next(&agent->chain),
        .first_targets = first_targets,
        .held_command = first_targets && agent->launch ? launch_pid(agent->launch) : 0,
        .first_batch = agent->batch_number + 1,
        .processes_before = agent->progress.processes_ever,
        .handover = cursor_over(agent->handover.bytes, agent->handover.size),
        .skipped_inputs = &agent->blame.skipped,
        .stop_request = agent->stop_request,
        .status = agent->worker.status = must_have(shared == MAP_FAILED ? NULL : shared),
    };

    sampler_plan_set_rate(plan, &agent->request, &agent->machine);

    bool is_started =
        broker_admit_worker(agent->broker, &job.broker, error) &&
        child_start(&agent->worker.child,
                    &(struct child_job){
                        "worker", worker_run, &job, {job.broker.channel.fd, job.stop_request}},
                    error);

    channel_release(&job.broker.channel);
    return is_started;
}

/* Gives the worker's first message, or 0 after another failure. */
static enum worker_message start_worker(struct agent *agent, const pid_list *first_targets,
                                        struct error *error)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        size_t skipped = agent->blame.skipped.count;
        struct message answer;

        if (!fork_worker(agent, first_targets, error))
            break;
        if (agent_hear_worker(agent, &answer)) {
            if (answer.type == WORKER_READY) {
                agent->worker.is_user_only = cursor_u8(&answer.body);
                return WORKER_READY;
            }
            message_read_error(&answer.body, error);
            agent_end_worker(agent, WORKER_EXIT_PATIENCE);
            return answer.type == WORKER_CANNOT_OPEN ? WORKER_CANNOT_OPEN : WORKER_CANNOT_ATTACH;
        }

        AUTO_FREE char *account = agent_dismiss_worker(agent);

        error_set(error, "%s", account);
        if (agent->blame.skipped.count == skipped)
            break;
        log_warning("%s", account);
    }
    agent_end_worker(agent, 0);
    return 0;
}

/* No sampler gets at another user's process, and trying each would only repeat the warnings. */
static bool may_attach_better(const struct agent *agent, const pid_list *found, int code)
{
    struct target_credentials subject;

    if (!code || agent->launch || !is_denial(code) || !found || !found->count)
        return code;
    target_credentials_gather(found->items[0], &subject);
    return attach_check_of_tracing(&subject) == 0;
}

/* A sampler that opens may yet attach to nothing. If none does, the best one's failure is told. */
bool agent_start_best_worker(struct agent *agent, const pid_list *first_targets,
                             struct error *error)
{
    for (bool has_opened = false;;) {
        struct error last;
        enum worker_message outcome = start_worker(agent, first_targets, &last);

        if (outcome == WORKER_READY)
            return true;
        if (!has_opened)
            *error = last;
        has_opened |= outcome == WORKER_CANNOT_ATTACH;
        if (!outcome || !fallback_chain_has_next(&agent->chain) ||
            (outcome == WORKER_CANNOT_ATTACH &&
             !may_attach_better(agent, first_targets, last.code)))
            return false;
        error_prefix(&last, "failed");
        fallback_chain_advance(&agent->chain, last.message);
    }
}
