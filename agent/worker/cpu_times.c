/* The targets' CPU time by the kernel's count: for each batch, and for weighing cycles. */
#include "agent/worker/main_loop.h"

#include <math.h>

/* A target that ends takes its clock along, so a recording of a few reads them more often. */
#define READING_INTERVAL (200 * MILLISECOND)
#define FEW_TARGETS 16
#define YOUNG_FOR SECOND

#define SAMPLES_FOR_A_RATE 100
#define RATE_STEP 1.03    /* each weight is another kind of sample to a store */
#define LARGEST_FACTOR 4. /* beyond it, the counter is at fault and not the clock speed */

void worker_read_cpu_times(struct worker *worker, int64_t time)
{
    struct process_table *table = &worker->processes;
    bool has_few = cpu_accounts_count(table->cpu_accounts) <= FEW_TARGETS;

    cpu_accounts_read(table->cpu_accounts, time);
    worker->next_reading =
        has_few && !worker->options->is_continuous ? time + READING_INTERVAL : INT64_MAX;
}

/* By those processes in which nothing else could explain a difference. 1 if they are too few. */
static double counted_for_sampled(const Virtprof__CpuTimes *times, bool is_user_only,
                                  uint64_t weight)
{
    double counted = 0, sampled = 0;

    for (size_t i = 0; i < times->n_processes; i++) {
        const Virtprof__ProcessTime *time = times->processes[i];

        if (!time->pid || time->of_children || time->ended_threads || time->was_unattached)
            continue;
        counted += (double)(time->user_us + (is_user_only ? 0 : time->system_us));
        sampled += (double)time->sampled_us;
    }
    if (sampled * MICROSECOND < (double)weight * SAMPLES_FOR_A_RATE)
        return 1;
    return counted / sampled;
}

/* Cycles follow the clock speed, which may not be what it was in the trial. */
static void weigh_cycles(struct worker *worker, Virtprof__CpuTimes *times)
{
    struct sampler_control *control = &worker->control;
    uint64_t before = control->plan.weight;
    double factor = counted_for_sampled(times, control->sampler->is_user_only, before);
    double steps = round(log(factor * control->weight_factor) / log(RATE_STEP));
    double wanted = pow(RATE_STEP, steps);

    if (fabs(log(factor)) < log(RATE_STEP) || !(wanted <= LARGEST_FACTOR) ||
        wanted < 1 / LARGEST_FACTOR)
        return;
    control->weight_factor = wanted;
    sampler_control_plan_rate(control);
    batcher_reweigh(worker->batcher, before, control->plan.weight);
    for (size_t i = 0; i < times->n_processes; i++)
        times->processes[i]->sampled_us =
            times->processes[i]->sampled_us * control->plan.weight / before;
}

Virtprof__CpuTimes *worker_settle_cpu_times(struct worker *worker, int64_t time)
{
    const struct sampler_plan *plan = &worker->control.plan;
    const struct assessment *machine = worker->job->machine;
    Virtprof__CpuTimes *times = cpu_accounts_settle(worker->processes.cpu_accounts, plan->weight);

    if (plan->kind == SAMPLER_HARDWARE) /* or they would pass for a slower clock */
        sampler_control_count_losses(&worker->control, time);

    bool has_lost = worker->status->counts.lost != worker->losses_checked;

    worker->losses_checked = worker->status->counts.lost;
    if (!plan->weighs_time || plan->event.attr.exclude_user || worker->jump ||
        worker->control.sampler->standstill)
        return NULL;
    if (plan->kind == SAMPLER_HARDWARE && !has_lost)
        weigh_cycles(worker, times);
    times->hides_steal = machine->is_guest && !machine->has_steal_clock &&
                         !worker->control.sampler->sees_stolen && plan->kind != SAMPLER_PTRACE;
    return times;
}

void worker_expect_young(struct worker *worker, int64_t now)
{
    int64_t since = MAX(worker->began, now - YOUNG_FOR);

    worker->processes.young_from =
        (since + clock_read(CLOCK_BOOTTIME) - clock_monotonic()) / START_UNIT;
}
