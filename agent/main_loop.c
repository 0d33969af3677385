/* A run: drain the sampler, close a batch at each interval, and do the periodic tasks that fall
 * due. */
#include "agent/main_loop.h"

#include "common/clock.h"
#include "common/log.h"

#include <inttypes.h>
#include <poll.h>

#define HOUSEKEEPING_INTERVAL SECOND
#define SEARCH_INTERVAL (500 * MILLISECOND)

void agent_announce(const struct agent *agent)
{
    const Virtprof__Sampling *sampling = &agent->control.description;
    uint64_t rate = sampler_plan_rate(sampler_control_current_plan(&agent->control));
    const char *scope = sampling->user_only ? ", user space only" : "";

    if (rate)
        log_note("sampling %s at %" PRIu64 " Hz%s: %s, because %s", sampling->event, rate, scope,
                 sampling->sampler, sampling->reason);
    else
        log_note("sampling %s, one in %" PRIu64 "%s: %s, because %s", sampling->event,
                 sampling->period, scope, sampling->sampler, sampling->reason);
}

/* The run has ended, and its sampler has given up all that it had. */
static bool is_finished(const struct agent *agent)
{
    return agent->ended && !agent->control.sampler;
}

static bool deliver(struct agent *agent, int64_t time, struct error *error)
{
    uint64_t refusals = agent->processes.refusal_count - agent->refusals_noted;

    if (refusals)
        batcher_note(agent->batcher, "%" PRIu64 " %s could not be profiled", refusals,
                     refusals == 1 ? "process" : "processes");
    agent->refusals_noted += refusals;

    sampler_control_set_unattended(&agent->control, true);

    Virtprof__Batch *batch = batcher_close(agent->batcher, &agent->control.description, time);
    struct clock_offsets leads = clock_offsets_read();

    batch->is_last = is_finished(agent);
    batch->next_duration_ns = batch->is_last ? 0 : agent->options->interval;
    batch->guest_clocks = guest_clocks_read(agent->clocks, agent->machine.has_steal_clock);
    agent->jump = MAX(agent->jump, clock_offsets_jump(agent->leads, leads));
    agent->leads = leads;

    bool is_taken = agent->sink->take(agent->sink->context, batch, error);

    batcher_next(agent->batcher);
    sampler_control_set_unattended(&agent->control, false);
    return is_taken;
}

static bool drain(struct agent *agent, int64_t time, struct error *error)
{
    struct sampler *sampler = agent->control.sampler;

    for (;;) {
        sampler->operations->drain(sampler, time);
        if (!batcher_is_full(agent->batcher))
            return true;
        if (!deliver(agent, batcher_latest_time(agent->batcher), error))
            return false;
    }
}

static void poll_offcpu(struct agent *agent)
{
    struct sampler_control *control = &agent->control;

    sampler_control_set_unattended(control, true);
    offcpu_poll(control->setting.waits, control->sampler->reports_waits);
    sampler_control_set_unattended(control, false);
}

bool agent_close_batch(struct agent *agent, int64_t time, struct error *error)
{
    return drain(agent, time, error) && deliver(agent, time, error);
}

bool agent_close_sampler(struct agent *agent, int64_t time, struct error *error)
{
    if (!drain(agent, time, error))
        return false;
    if (agent->control.setting.waits) {
        poll_offcpu(agent);
        offcpu_hand_over(agent->control.setting.waits);
    }
    sampler_control_finish(&agent->control);
    sampler_control_close(&agent->control);
    return deliver(agent, time, error);
}

/* 0 where records tell of every new target. None tells of a process that is moved to a cgroup. */
static int64_t search_interval(const struct agent *agent)
{
    const struct selection *targets = &agent->options->targets;

    if (!selection_is_live(targets))
        return 0;
    if (!agent->control.sampler->is_told_of_every_exec)
        return SEARCH_INTERVAL;
    return targets->cgroups.count || targets->units.count ? agent->options->interval : 0;
}

/* If a task is due, this sets its next time, skipping any that have been missed. */
static bool is_due(int64_t *next, int64_t interval, int64_t now)
{
    if (!interval || now < *next)
        return false;
    *next += ((now - *next) / interval + 1) * interval;
    return true;
}

static int64_t next_poll(const struct agent *agent)
{
    return agent->control.setting.waits ? offcpu_next_poll(agent->control.setting.waits)
                                        : INT64_MAX;
}

static bool run_periodic_tasks(struct agent *agent, int64_t now, struct error *error)
{
    if (now >= next_poll(agent))
        poll_offcpu(agent);
    if (is_due(&agent->next_batch, agent->options->interval, now) && !deliver(agent, now, error))
        return false;
    if (is_due(&agent->next_search, search_interval(agent), now)) {
        sampler_control_set_unattended(&agent->control, true);
        process_table_search(&agent->processes);
        sampler_control_set_unattended(&agent->control, false);
    }
    return !is_due(&agent->next_housekeeping, HOUSEKEEPING_INTERVAL, now) ||
           agent_housekeep(agent, now, error);
}

static int64_t deadline_of(const struct agent *agent)
{
    return agent->options->duration ? agent->began + agent->options->duration : INT64_MAX;
}

/* At a low rate, waking with cold caches costs more than the samples do. */
static bool may_idle(const struct agent *agent)
{
    return agent->proc_notify && agent->control.sampler->is_told_of_every_exec &&
           !proc_notify_consume(agent->proc_notify);
}

/* Returns whether the agent has been asked to stop. */
static bool wait_for_work(const struct agent *agent)
{
    const struct sampler *sampler = agent->control.sampler;
    int64_t now = clock_monotonic();
    bool idles = may_idle(agent);
    int64_t next_drain = idles ? agent->next_housekeeping : now + sampler->drain_every;
    int64_t until =
        MIN(MIN(next_drain, next_poll(agent)), MIN(agent->next_batch, deadline_of(agent)));
    struct timespec timeout = clock_timespec(MAX(until - now, 0));
    struct pollfd watched[] = {
        {.fd = agent->stop_request, .events = POLLIN},
        {.fd = sampler->fd, .events = POLLIN},
        {.fd = idles ? proc_notify_fd(agent->proc_notify) : -1, .events = POLLIN},
        {.fd = agent->launch ? launch_fd(agent->launch) : -1, .events = POLLIN},
    };

    return ppoll(watched, LENGTH(watched), &timeout, NULL) > 0 && watched[0].revents;
}

static bool is_out_of_targets(const struct agent *agent)
{
    if (agent->launch)
        return launch_has_ended(agent->launch);
    return !agent->processes.live_count && !selection_is_live(&agent->options->targets);
}

static bool sample_until_the_end(struct agent *agent, struct error *error)
{
    for (;;) {
        bool is_stopped = wait_for_work(agent);
        int64_t now = clock_monotonic();

        if (is_stopped || now >= deadline_of(agent))
            return true;
        if (!drain(agent, now, error))
            return false;
        if (is_out_of_targets(agent))
            return true;
        if (!run_periodic_tasks(agent, now, error))
            return false;
    }
}

/* Where nothing at all was found, that is the caller's to tell. */
static void tell_of_unmatched(struct agent *agent)
{
    AUTO_FREE char *text = selection_describe_unmatched(&agent->processes.unmatched);

    if (!text || !agent->processes.total_count)
        return;
    log_warning("%s", text);
    batcher_note(agent->batcher, "%s", text);
}

bool agent_run(struct agent *agent, const struct agent_sink *sink, struct error *error)
{
    agent->sink = sink;
    agent->began = agent->next_search = clock_monotonic();
    agent->next_batch = agent->began + agent->options->interval;
    agent->next_housekeeping = agent->began + HOUSEKEEPING_INTERVAL;
    batcher_begin(agent->batcher, agent->began);
    agent->clocks = guest_clocks_new(&agent->processes);
    agent->leads = clock_offsets_read();
    if (agent->control.setting.waits)
        offcpu_begin(agent->control.setting.waits, agent->began);
    agent_announce(agent);
    if (agent->launch && !launch_release(agent->launch, error))
        return false;
    sampler_control_set_unattended(&agent->control, false);
    if (!sample_until_the_end(agent, error))
        return false;
    agent->ended = MIN(clock_monotonic(), deadline_of(agent));
    if (!drain(agent, agent->ended, error))
        return false;
    tell_of_unmatched(agent);
    return agent_close_sampler(agent, agent->ended, error);
}
