#include "agent/sampler_control.h"

#include "common/file.h"
#include "common/log.h"

#include <errno.h>
#include <stdio.h>

/* For each kind of sampler, its ways of working, cheapest first. */
static const struct sampler_operations *const ways[SAMPLER_NONE][2] = {
    [SAMPLER_HARDWARE] = {&per_cpu_sampler, &per_thread_sampler},
    [SAMPLER_TIMER] = {&per_cpu_sampler, &per_thread_sampler},
    [SAMPLER_PTRACE] = {&ptrace_sampler},
};

bool sampler_control_plan(struct sampler_control *control, struct error *error)
{
    int64_t highest = file_read_number(UINT32_MAX, "/proc/sys/kernel/perf_event_max_sample_rate");

    control->request.highest_frequency = MIN(MAX(highest, 1), UINT32_MAX);
    control->plan = 0;
    if (!fallback_chain_plan(&control->request, control->setting.machine, &control->chain, error))
        return false;

    /* The probe has tried cycles and the timer. Any other counter may open, and yet be dead. */
    const struct event *event = &sampler_control_current_plan(control)->event;

    return !event->is_hardware || event->is_cycles || event_can_sample(event, error);
}

const struct sampler_plan *sampler_control_current_plan(const struct sampler_control *control)
{
    return &control->chain.plans[control->plan];
}

bool sampler_control_has_fallback(const struct sampler_control *control)
{
    return control->plan + 1 < control->chain.count;
}

void sampler_control_fall_back(struct sampler_control *control, const char *failed)
{
    const char *name = sampler_control_current_plan(control)->name;
    struct sampler_plan *next = &control->chain.plans[++control->plan];

    snprintf(next->reason, sizeof(next->reason), "the %s sampler %.400s", name, failed);
}

static bool open_plan(struct sampler_control *control, struct error *error)
{
    control->setting.plan = sampler_control_current_plan(control);
    TABLE_EACH (way, ways[control->setting.plan->kind]) {
        if (!*way)
            break;
        control->sampler = (*way)->open(&control->setting, error);
        if (control->sampler)
            return true;
        log_debug("%s", error->message);
    }
    return false;
}

static bool open_best_plan(struct sampler_control *control, struct error *error)
{
    while (!open_plan(control, error)) {
        if (!sampler_control_has_fallback(control))
            return false;
        error_prefix(error, "failed");
        sampler_control_fall_back(control, error->message);
    }
    return true;
}

static void describe(struct sampler_control *control)
{
    struct sampler_plan *plan = &control->chain.plans[control->plan];
    Virtprof__Sampling *description = &control->description;

    virtprof__sampling__init(description);
    description->sampler = (char *)plan->name;
    description->reason = plan->reason;
    description->event = plan->event.name;
    description->unit =
        plan->weighs_time ? VIRTPROF__UNIT__UNIT_NANOSECONDS : VIRTPROF__UNIT__UNIT_EVENTS;
    description->period = plan->weight;
    description->user_only = control->sampler->is_user_only;
    description->sees_stolen = control->sampler->sees_stolen;
    description->off_cpu = control->request.options.off_cpu;
}

/* Nothing was told while there was no sampler, so the table is read again afterwards. */
static void attach_again(struct sampler_control *control, const pid_list *pids)
{
    struct process_table *table = control->setting.processes;
    struct error error;

    sampler_control_set_unattended(control, true);
    ARRAY_EACH (pid, pids) {
        MAP_EACH (entry, &process_table_find(table, *pid)->threads) {
            struct thread *thread = entry->value;

            free(TAKE(thread->attached));
        }
        if (!control->sampler->operations->attach(control->sampler, *pid, false, &error) &&
            error.code != ESRCH)
            process_table_refuse(table, *pid, &error);
    }
    process_table_reload_all(table);
    sampler_control_set_unattended(control, false);
}

bool sampler_control_open(struct sampler_control *control, const pid_list *new_processes,
                          struct error *error)
{
    AUTO(array) pid_list known = {0};

    process_table_list_live(control->setting.processes, &known);
    control->setting.first_targets = new_processes ? new_processes : &known;

    bool is_open = open_best_plan(control, error);

    control->setting.first_targets = NULL;
    if (!is_open)
        return false;
    describe(control);
    if (!new_processes)
        attach_again(control, &known);
    return true;
}

void sampler_control_close(struct sampler_control *control)
{
    struct sampler *sampler = TAKE(control->sampler);

    if (sampler)
        sampler->operations->free(sampler);
}

bool sampler_control_set_rate(struct sampler_control *control)
{
    struct sampler *sampler = control->sampler;
    struct sampler_plan plan = *sampler_control_current_plan(control);

    sampler_plan_set_rate(&plan, &control->request, control->setting.machine);
    return sampler->operations->set_rate && sampler->operations->set_rate(sampler, &plan);
}

void sampler_control_plan_rate(struct sampler_control *control)
{
    for (size_t i = 0; i < control->chain.count; i++)
        sampler_plan_set_rate(&control->chain.plans[i], &control->request,
                              control->setting.machine);
    control->description.period = sampler_control_current_plan(control)->weight;
}

void sampler_control_set_unattended(struct sampler_control *control, bool is_unattended)
{
    if (control->sampler && control->sampler->operations->set_unattended)
        control->sampler->operations->set_unattended(control->sampler, is_unattended);
}

bool sampler_control_housekeep(struct sampler_control *control)
{
    return !control->sampler || !control->sampler->operations->housekeep ||
           control->sampler->operations->housekeep(control->sampler);
}

void sampler_control_finish(struct sampler_control *control)
{
    if (control->sampler && control->sampler->operations->finish)
        control->sampler->operations->finish(control->sampler);
}

static bool attach(void *context, pid_t pid, bool is_born, struct error *error)
{
    struct sampler *sampler = ((struct sampler_control *)context)->sampler;

    return sampler->operations->attach(sampler, pid, is_born, error);
}

static void detach(void *context, pid_t pid)
{
    struct sampler *sampler = ((struct sampler_control *)context)->sampler;

    sampler->operations->detach(sampler, pid);
}

struct process_watcher sampler_control_watcher(struct sampler_control *control)
{
    return (struct process_watcher){attach, detach, control};
}
