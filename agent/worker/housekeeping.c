/* Seeing that the sampler still serves, and keeps to its limit on overhead. */
#include "agent/worker/main_loop.h"

#include "agent/broker/file_client.h"
#include "common/log.h"
#include "common/text.h"

#include <inttypes.h>

#define LOWEST_RATE 9 /* below this, what the agent costs is no longer its samples */

/* To whoever is watching now, and to whoever reads the profile. Takes `text`. */
static void tell(struct worker *worker, char *text)
{
    log_note("%s", text);
    batcher_note(worker->batcher, "%s", text);
    free(text);
}

static void tell_of_new_rate(struct worker *worker, const char *verb, uint64_t old_rate)
{
    const struct sampler_plan *plan = &worker->control.plan;
    AUTO_FREE char *change =
        old_rate
            ? text_format("from %" PRIu64 " to %" PRIu64 " Hz", old_rate, sampler_plan_rate(plan))
            : text_format("to one sample in %" PRIu64 " events", plan->period);

    tell(worker, text_format("%s the rate %s, to keep to %g%% of a core", verb, change,
                             worker->options->max_overhead));
}

/* A batch has one period, so the open one ends where the rate changes. */
static void change_rate(struct worker *worker)
{
    worker->status->slowdown = worker->control.request.slowdown;
    if (!sampler_control_set_rate(&worker->control))
        worker_retire(worker, RETIRED_TO_REOPEN);
    worker_close_batch(worker, clock_monotonic());
    sampler_control_plan_rate(&worker->control);
    worker->governor = (struct governor){0};
}

/* Of this agent's three processes, and not of others in the supervisor's. */
static int64_t cpu_time(const struct worker *worker)
{
    return clock_read(CLOCK_PROCESS_CPUTIME_ID) + broker_cpu_time() +
           worker->status->supervisor_cpu_time;
}

/* By how much the samples have delayed a thread that was running whenever any target was. */
static int64_t targets_cost(struct worker *worker, int64_t now)
{
    const struct sampler_plan *plan = &worker->control.plan;
    int64_t cost = plan->kind == SAMPLER_HARDWARE ? worker->job->machine->hardware_sample_cost
                                                  : worker->sample_cost;
    int64_t samples = (int64_t)(worker->status->counts.used - worker->samples_costed);
    int64_t on_one_cpu =
        plan->weighs_time ? (now - worker->costed_at) / (int64_t)plan->weight : samples;

    worker->samples_costed += samples;
    worker->costed_at = now;
    return worker->targets_cost += MIN(samples, on_one_cpu) * cost;
}

/* The weights follow the period, so shares and CPU times stay right. */
static void keep_to_limit(struct worker *worker, int64_t now)
{
    struct sampler_control *control = &worker->control;
    double limit = worker->options->max_overhead, slowdown = control->request.slowdown;
    struct usage usage = {now, cpu_time(worker) + targets_cost(worker, now)};
    double factor = governor_judge(&worker->governor, limit / 100, usage);
    uint64_t rate = sampler_plan_rate(&control->plan);

    if (rate && factor > 1)
        factor = MIN(factor, MAX((double)rate / LOWEST_RATE, 1));
    control->request.slowdown = MIN(MAX(slowdown * factor, 1), HIGHEST_SLOWDOWN);
    if (control->request.slowdown == slowdown)
        return;
    change_rate(worker);
    tell_of_new_rate(worker, factor > 1 ? "lowered" : "raised", rate);
}

static void handle_dead_pmu(struct worker *worker)
{
    if (worker->job->has_fallback)
        worker_retire(worker, RETIRED_FOR_DEAD_PMU);
    if (!worker->has_told_of_dead_pmu) {
        log_warning("the hardware sampler " DEAD_PMU "; --sampler auto would move to the timer");
        batcher_note(worker->batcher, "the hardware sampler " DEAD_PMU);
    }
    worker->has_told_of_dead_pmu = true;
}

/* What it could not read meanwhile has no names and no rules, until a new worker reads it. */
static bool has_recovered(struct worker *worker)
{
    if (worker->stall == STALL_NONE)
        return false;

    struct broker_reply reply = broker_ask((struct broker_call){.request = REQUEST_STALL_STATE});

    worker->stall = cursor_u8(&reply.body);
    if (worker->stall == STALL_IS_OVER)
        tell(worker, text_copy("what had stalled answers again"));
    return worker->stall == STALL_IS_OVER;
}

void worker_housekeep(struct worker *worker, int64_t now)
{
    struct sampler_control *control = &worker->control;

    process_table_sweep(&worker->processes, now);
    if (worker->proc_notify && proc_notify_consume_moves(worker->proc_notify))
        process_table_doubt_labels(&worker->processes, now);
    file_client_sweep();
    worker->jump = MAX(worker->jump, control->sampler->standstill);
    if (worker->jump)
        worker_retire(worker, RETIRED_FOR_PAUSE);
    if (has_recovered(worker) || !sampler_control_housekeep(control))
        worker_retire(worker, RETIRED_TO_REOPEN);
    if (watchdog_has_expired(&worker->watchdog, &control->plan, control->sampler->is_user_only,
                             &worker->processes, worker->status->counts.used))
        handle_dead_pmu(worker);
    else if (worker->options->max_overhead)
        keep_to_limit(worker, now);
}
