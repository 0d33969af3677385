#include "agent/worker/sampler_control.h"

#include "agent/kvm/domain_samples.h"
#include "common/log.h"

#include <errno.h>

/* For each kind of sampler, its ways of working, cheapest first. */
static const struct sampler_operations *const ways[SAMPLER_NONE][2] = {
    [SAMPLER_HARDWARE] = {&per_cpu_sampler, &per_thread_sampler},
    [SAMPLER_TIMER] = {&per_cpu_sampler, &per_thread_sampler},
    [SAMPLER_PTRACE] = {&ptrace_sampler},
};

/* Each event but the main one is a sample type. */
static void describe_other_events(struct sampler_control *control)
{
    Virtprof__Sampling *description = &control->description;
    const event_list *events = &control->plan.events;

    control->setting.types_before_events = description->n_other_types;
    for (size_t i = 0; i < description->n_other_types; i++)
        ARRAY_PUSH(&control->other_types, description->other_types[i]);
    for (size_t i = 1; i < events->count; i++) {
        Virtprof__SampleType *type = NEW(Virtprof__SampleType);

        virtprof__sample_type__init(type);
        type->event = events->items[i].name;
        type->unit = VIRTPROF__UNIT__UNIT_EVENTS;
        type->period = control->request.options.period ?: 1;
        ARRAY_PUSH(&control->other_types, type);
    }
    description->other_types = control->other_types.items;
    description->n_other_types = control->other_types.count;
}

bool sampler_control_open(struct sampler_control *control, const pid_list *first_targets,
                          struct error *error)
{
    bool is_dump = control->request.options.is_dump;
    bool exits = control->request.options.exits;
    bool may_open = !is_dump || control->setting.machine->samplers[control->plan.kind].works;

    control->weight_factor = 1;
    control->next_plan = control->plan;
    control->setting.plan = &control->plan;
    control->setting.options = &control->request.options;
    control->setting.first_targets = first_targets;
    TABLE_EACH (way, ways[control->plan.kind])
        if (*way && !control->sampler && may_open && (!exits || (*way)->take_sums) &&
            !(control->sampler = (*way)->open(&control->setting, error)))
            log_debug("%s", error->message);
    if (!control->sampler && is_dump)
        control->sampler = null_sampler.open(&control->setting, error);
    control->setting.first_targets = NULL;
    if (!control->sampler)
        return exits && error_prefix(error, "cannot trace VM exits");
    control->runtimes.why_no_capture = control->sampler->why_no_capture;
    control->description = sampler_plan_describe(&control->plan);
    control->description.user_only = control->sampler->is_user_only;
    control->description.sees_stolen = control->sampler->sees_stolen;
    control->description.off_cpu = control->request.options.off_cpu;
    if (exits)
        domain_describe_exits(&control->description);
    describe_other_events(control);
    return true;
}

/* NULL if its ticks in guest mode are the guest's. */
static const char *why_guests_are_unseen(const struct sampler_control *control)
{
    if (control->plan.kind == SAMPLER_PTRACE)
        return "ptrace charges it to ioctl; run as root, without --sampler ptrace";
    if (control->sampler->is_user_only)
        return "that takes the right to sample the kernel; run as root";
    return control->plan.event.is_hardware ? "hardware events leave it out; use --sampler timer"
                                           : NULL;
}

void sampler_control_poll_domains(struct sampler_control *control, int64_t time)
{
    const struct sampler_setting *setting = &control->setting;

    if (control->sampler->operations->take_sums)
        control->sampler->operations->take_sums(control->sampler, time);
    if (!setting->options->is_dump)
        domains_poll(setting->processes, setting->batcher,
                     (struct domain_poll){time, !setting->waits, why_guests_are_unseen(control)});
}

/* Nothing was told while it was detached, so the table is read again afterwards. */
static void attach_again(struct sampler_control *control)
{
    struct process_table *table = control->setting.processes;
    AUTO(array) pid_list pids = {0};
    struct error error;

    sampler_control_set_unattended(control, true);
    THREAD_EACH (thread, table)
        free(TAKE(thread->attached));
    MAP_EACH (entry, &table->processes)
        process_runtimes_release(&((struct process *)entry->value)->runtimes);
    process_table_list_live(table, &pids);
    ARRAY_EACH (pid, &pids)
        if (!control->sampler->operations->attach(control->sampler, *pid, false, &error) &&
            error.code != ESRCH)
            process_table_refuse(table, *pid, &error);
    process_table_reload_all(table);
    cpu_accounts_note_gap(table->cpu_accounts);
    control->sampler->is_detached = false;
    sampler_control_set_unattended(control, false);
}

bool sampler_control_set_rate(struct sampler_control *control)
{
    control->next_plan = control->plan;
    sampler_plan_set_rate(&control->next_plan, &control->request, control->setting.machine);
    return control->sampler->operations->set_rate(control->sampler, &control->next_plan);
}

void sampler_control_plan_rate(struct sampler_control *control)
{
    control->plan = control->next_plan;
    control->plan.weight = (uint64_t)((double)control->plan.weight * control->weight_factor);
    control->description.period = control->plan.weight;
    if (control->sampler->is_detached)
        attach_again(control);
}

void sampler_control_set_unattended(struct sampler_control *control, bool is_unattended)
{
    if (control->sampler->operations->set_unattended)
        control->sampler->operations->set_unattended(control->sampler, is_unattended);
}

bool sampler_control_housekeep(struct sampler_control *control)
{
    return !control->sampler->operations->housekeep ||
           control->sampler->operations->housekeep(control->sampler);
}

bool sampler_control_tune(struct sampler_control *control)
{
    if (control->sampler->operations->tune && !control->sampler->operations->tune(control->sampler))
        return false;
    if (control->sampler->is_detached)
        attach_again(control);
    return true;
}

void sampler_control_count_losses(struct sampler_control *control, int64_t end)
{
    if (control->sampler->operations->count_losses)
        control->sampler->operations->count_losses(control->sampler, end);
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

static void configure(void *context, pid_t pid, const struct capture_settings *settings)
{
    struct sampler *sampler = ((struct sampler_control *)context)->sampler;

    if (sampler->operations->configure)
        sampler->operations->configure(sampler, pid, settings);
}

static void tell(void *context, const char *text)
{
    log_warning("%s", text);
    batcher_note(((struct sampler_control *)context)->setting.batcher, "%s", text);
}

struct runtime_host *sampler_control_runtimes(struct sampler_control *control,
                                              struct module_cache *modules)
{
    control->runtimes = (struct runtime_host){modules, configure, tell, .context = control};
    return &control->runtimes;
}

struct process_watcher sampler_control_watcher(struct sampler_control *control)
{
    return (struct process_watcher){attach, detach, control};
}
