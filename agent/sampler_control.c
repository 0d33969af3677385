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

bool rig_plan(struct rig *rig, struct error *error)
{
    int64_t highest = file_read_number(UINT32_MAX, "/proc/sys/kernel/perf_event_max_sample_rate");

    rig->request.highest_frequency = MIN(MAX(highest, 1), UINT32_MAX);
    rig->rung = 0;
    if (!plan_ladder(&rig->request, rig->setting.machine, &rig->ladder, error))
        return false;

    /* The probe has tried cycles and the timer. Any other counter may open, and yet be dead. */
    const struct event *event = &rig_current_plan(rig)->event;

    return !event->is_hardware || event->is_cycles || event_can_sample(event, error);
}

const struct plan *rig_current_plan(const struct rig *rig)
{
    return &rig->ladder.rungs[rig->rung];
}

bool rig_has_lower_rung(const struct rig *rig)
{
    return rig->rung + 1 < rig->ladder.count;
}

void rig_step_down(struct rig *rig, const char *failed)
{
    const char *name = rig_current_plan(rig)->name;
    struct plan *next = &rig->ladder.rungs[++rig->rung];

    snprintf(next->reason, sizeof(next->reason), "the %s sampler %.400s", name, failed);
}

static bool open_rung(struct rig *rig, struct error *error)
{
    rig->setting.plan = rig_current_plan(rig);
    TABLE_EACH (way, ways[rig->setting.plan->kind]) {
        if (!*way)
            break;
        rig->sampler = (*way)->open(&rig->setting, error);
        if (rig->sampler)
            return true;
        log_debug("%s", error->message);
    }
    return false;
}

static bool open_best_rung(struct rig *rig, struct error *error)
{
    while (!open_rung(rig, error)) {
        if (!rig_has_lower_rung(rig))
            return false;
        error_prefix(error, "failed");
        rig_step_down(rig, error->message);
    }
    return true;
}

static void describe(struct rig *rig)
{
    struct plan *plan = &rig->ladder.rungs[rig->rung];
    Virtprof__Sampling *description = &rig->description;

    virtprof__sampling__init(description);
    description->sampler = (char *)plan->name;
    description->reason = plan->reason;
    description->event = plan->event.name;
    description->unit =
        plan->weighs_time ? VIRTPROF__UNIT__UNIT_NANOSECONDS : VIRTPROF__UNIT__UNIT_EVENTS;
    description->period = plan->weight;
    description->user_only = rig->sampler->is_user_only;
    description->sees_stolen = rig->sampler->sees_stolen;
    description->off_cpu = rig->request.options.off_cpu;
}

/* Nothing was told while there was no sampler, so the table is read again afterwards. */
static void attach_again(struct rig *rig, const pid_list *pids)
{
    struct process_table *table = rig->setting.processes;
    struct error error;

    rig_set_unattended(rig, true);
    ARRAY_EACH (pid, pids) {
        MAP_EACH (entry, &process_table_find(table, *pid)->threads) {
            struct thread *thread = entry->value;

            free(TAKE(thread->attached));
        }
        if (!rig->sampler->operations->attach(rig->sampler, *pid, false, &error) &&
            error.code != ESRCH)
            process_table_refuse(table, *pid, &error);
    }
    process_table_reload_all(table);
    rig_set_unattended(rig, false);
}

bool rig_open(struct rig *rig, const pid_list *newcomers, struct error *error)
{
    AUTO(array) pid_list known = {0};

    process_table_list_live(rig->setting.processes, &known);
    rig->setting.first_targets = newcomers ? newcomers : &known;

    bool is_open = open_best_rung(rig, error);

    rig->setting.first_targets = NULL;
    if (!is_open)
        return false;
    describe(rig);
    if (!newcomers)
        attach_again(rig, &known);
    return true;
}

void rig_close(struct rig *rig)
{
    struct sampler *sampler = TAKE(rig->sampler);

    if (sampler)
        sampler->operations->free(sampler);
}

void rig_set_unattended(struct rig *rig, bool is_unattended)
{
    if (rig->sampler && rig->sampler->operations->set_unattended)
        rig->sampler->operations->set_unattended(rig->sampler, is_unattended);
}

bool rig_tend(struct rig *rig)
{
    return !rig->sampler || !rig->sampler->operations->tend ||
           rig->sampler->operations->tend(rig->sampler);
}

void rig_finish(struct rig *rig)
{
    if (rig->sampler && rig->sampler->operations->finish)
        rig->sampler->operations->finish(rig->sampler);
}

static bool attach(void *context, pid_t pid, bool is_born, struct error *error)
{
    struct sampler *sampler = ((struct rig *)context)->sampler;

    return sampler->operations->attach(sampler, pid, is_born, error);
}

static void detach(void *context, pid_t pid)
{
    struct sampler *sampler = ((struct rig *)context)->sampler;

    sampler->operations->detach(sampler, pid);
}

struct process_watcher rig_watcher(struct rig *rig)
{
    return (struct process_watcher){attach, detach, rig};
}
