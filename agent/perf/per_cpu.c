/*
 * One event on each CPU, whatever the number of targets, with a BPF program to drop the ticks of
 * other processes. Nothing happens at a context switch, which is what makes it cheap in a guest.
 */
#include "agent/bpf/event_filter.h"
#include "agent/kvm/domain_samples.h"
#include "agent/offcpu/sched_switch.h"
#include "agent/perf/event_attr.h"
#include "agent/perf/perf_sampler.h"
#include "common/clock.h"
#include "common/log.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* One of a CPU's events, which tells whether they all still live. */
struct canary_event {
    int event;
    uint64_t time_enabled;
};

struct per_cpu {
    struct perf_sampler perf;
    struct bpf_filter *filter;       /* NULL where BPF is not to be had */
    struct event_filter *for_others; /* NULL unless the plan has other events */
    struct sched_switch *switches;   /* or NULL */
    struct exit_tracer *exits;       /* or NULL */
    struct perf_event_attr sideband; /* zeros, unless sideband records have an event of their own */
    ARRAY(struct canary_event) canaries;
    uint64_t skipped_told;
};

static void per_cpu_free(struct sampler *sampler)
{
    struct per_cpu *self = (struct per_cpu *)sampler;

    event_filter_free(self->for_others);
    exit_tracer_free(self->exits);
    sched_switch_free(self->switches);
    perf_sampler_release(&self->perf);
    bpf_filter_free(self->filter);
    ARRAY_RELEASE(&self->canaries);
    free(self);
}

static bool refuse(int code, struct error *error)
{
    error_system(error, code, "cannot open an event for each CPU");
    return error_remedy(error, code == EMFILE ? "raise the limit on open files: ulimit -n"
                                              : "run as root");
}

/* Asked first, so that an ordinary user does not pay for rings and a filter in vain. */
static bool may_watch_cpus(struct error *error)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .disabled = 1};
    AUTO(array) cpu_list cpus = {0};

    cpu_list_online(&cpus);

    AUTO_CLOSE int event = perf_open(&attr, -1, cpus.count ? cpus.items[0] : 0, -1);

    return event >= 0 || refuse(errno, error);
}

/* Ticks show steal time only where the weights are CPU time, for it to stand beside. */
static bool wants_slow_timer(const struct sampler_setting *setting)
{
    return setting->plan->kind == SAMPLER_HARDWARE && setting->plan->weighs_time &&
           setting->machine->is_guest;
}

static enum filter_program main_program(const struct sampler_plan *plan)
{
    if (plan->event.is_clock)
        return FILTER_TICK;
    return plan->event.attr.precise_ip ? FILTER_PRECISE_EVENT : FILTER_EVENT;
}

static bool load_filter(struct per_cpu *self, const struct sampler_setting *setting,
                        struct error *error)
{
    struct filter_request request = {
        .selection = setting->processes->selection,
        .wanted[FILTER_LATE_TICK] = wants_slow_timer(setting),
        .has_tracepoints = sampler_plan_has_tracepoints(setting->plan),
    };

    request.wanted[main_program(setting->plan)] = true;
    self->filter = filter_new(&request, error);
    if (!self->filter) {
        log_debug("sampling without a filter: %s", error->message);
        return (!setting->options->exits && !sampler_plan_has_others(setting->plan)) ||
               error_remedy(error, "run as root, on Linux 5.8 or later");
    }
    if (setting->options->exits && !(self->exits = exit_tracer_new(self->filter, error)))
        return false;
    self->perf.fits_copies = filter_fits_copies(self->filter);
    ARRAY_EACH (pid, setting->first_targets)
        if (!filter_can_see(self->filter, *pid))
            return error_set(error, "process %d is in a PID namespace within ours", *pid);
    return true;
}

/* Those that are no tracepoints have an event on each CPU, like the main one. */
static bool open_others(struct per_cpu *self, struct error *error)
{
    struct perf_sampler *perf = &self->perf;
    const struct sampler_plan *plan = perf->setting.plan;
    struct perf_event_attr attr;

    self->for_others = event_filter_new(self->filter, &plan->events, error);
    if (!self->for_others)
        return false;
    event_filter_set_rate(self->for_others, plan->others_period, plan->others_frequency);
    for (size_t index = 1; index < plan->events.count; index++) {
        const struct event *event = &plan->events.items[index];

        if (event->attr.precise_ip)
            return error_set(error, "a BPF program cannot write the samples of %s", event->name);
        for (size_t place = 0; place < perf->cpus->count && !event->is_tracepoint; place++) {
            int cpu = perf->cpus->items[place];

            if (!other_events_attr(perf->others, plan, index, cpu, &attr))
                continue;
            event_attr_drop_stack(&attr);
            if (event_filter_thins(event))
                event_attr_select_software(&attr, attr.config, 1);

            AUTO_CLOSE int opened = perf_open(&attr, -1, cpu, -1);

            if (opened < 0 || !event_filter_attach(self->for_others, opened, index) ||
                perf_sampler_add_event(perf, take_descriptor(&opened), place, -1) < 0)
                return refuse(errno, error);
            if (!event_filter_thins(event)) /* or it has no rate to change */
                perf_sampler_mark_event(perf, index, true);
        }
    }
    return true;
}

/* An event that writes samples of the same form as the main one, and no other records. */
static struct perf_event_attr companion(const struct perf_sampler *perf, uint64_t config,
                                        uint64_t period)
{
    struct perf_event_attr attr = perf->attr;

    event_attr_select_software(&attr, config, period);
    event_attr_drop_sideband(&attr);
    attr.exclude_idle = 1;
    return attr;
}

static int open_event(struct perf_sampler *perf, const struct perf_event_attr *attr, size_t place,
                      int filter)
{
    return perf_sampler_add_event(perf, perf_open(attr, -1, perf->cpus->items[place], -1), place,
                                  filter);
}

static bool open_outputs(struct per_cpu *self, size_t place)
{
    struct perf_sampler *perf = &self->perf;
    int cpu = perf->cpus->items[place];

    for (int i = perf->fits_copies ? 0 : SHORT_OUTPUTS; i < OUTPUTS_PER_CPU; i++) {
        struct perf_event_attr attr = companion(perf, PERF_COUNT_SW_BPF_OUTPUT, 1);

        attr.exclude_callchain_user = i == KERNEL_OUTPUT;
        event_attr_limit_stack(&attr, i >= CHAIN_OUTPUT ? 0 : OUTPUT_COPY_SIZE(i));

        int event = open_event(perf, &attr, place, -1);

        if (event < 0 || !filter_set_output(self->filter, cpu, i, event))
            return false;
    }
    return true;
}

/* It writes no samples itself, yet the kernel would gather all that it asks for every time. */
static int open_trigger(struct per_cpu *self, size_t place, struct perf_event_attr attr,
                        enum filter_program program)
{
    if (program != FILTER_PRECISE_EVENT)
        event_attr_drop_stack(&attr);
    return open_event(&self->perf, &attr, place, filter_program(self->filter, program));
}

/* Succeeds without an event on a CPU that lacks it. */
static bool open_planned(struct per_cpu *self, size_t place)
{
    struct perf_sampler *perf = &self->perf;
    const struct sampler_plan *plan = perf->setting.plan;
    struct perf_event_attr attr;

    if (!event_attr_on_cpu(&plan->event, &perf->attr, perf->cpus->items[place], &attr))
        return true;

    int event = self->filter ? open_trigger(self, place, attr, main_program(plan))
                             : open_event(perf, &attr, place, -1);

    if (event >= 0)
        perf_sampler_mark_event(perf, 0, false);
    return event >= 0;
}

static bool open_on_cpu(struct per_cpu *self, size_t place)
{
    struct perf_sampler *perf = &self->perf;

    if (self->sideband.sample_type && open_event(perf, &self->sideband, place, -1) < 0)
        return false;
    if (!self->filter)
        return open_planned(self, place);
    return open_outputs(self, place) && open_planned(self, place) &&
           (!wants_slow_timer(&perf->setting) ||
            open_trigger(self, place, companion(perf, PERF_COUNT_SW_CPU_CLOCK, SLOW_TIMER_PERIOD),
                         FILTER_LATE_TICK) >= 0);
}

static bool open_events(struct per_cpu *self, struct error *error)
{
    struct perf_sampler *perf = &self->perf;
    const struct sampler_plan *plan = perf->setting.plan;

    /* An idle CPU has no scheduler tick to reset the kernel's count of interrupts, so the timer
     * would be throttled there. A PMU needs no such help, and Arm's refuses it. */
    perf->attr.exclude_idle = plan->event.is_clock;
    /* Sideband records are of every process. Lost along with the samples, they would count as some.
     */
    if (perf->attr.read_format & FORMAT_LOST) {
        self->sideband = perf->attr;
        event_attr_select_software(&self->sideband, PERF_COUNT_SW_DUMMY, 1);
        self->sideband.read_format &= ~(uint64_t)FORMAT_LOST;
        event_attr_drop_sideband(&perf->attr);
    }
    for (size_t place = 0; place < perf->cpus->count; place++) {
        size_t first = perf->events.count;

        if (!open_on_cpu(self, place))
            return refuse(errno, error);
        if (perf->events.count > first)
            ARRAY_PUSH(&self->canaries,
                       (struct canary_event){.event = perf->events.items[first].fd});
    }
    perf->sampler.is_told_of_every_exec = true;
    perf->sampler.sees_stolen = (self->filter && filter_checks_ticks(self->filter)) ||
                                (plan->weighs_time && !perf->setting.machine->is_guest);
    return true;
}

static uint64_t wait_period(const struct sampler_plan *plan)
{
    return plan->weighs_time ? plan->weight : MILLISECOND;
}

/* Without this, waits are found by polling alone. */
static void follow_switches(struct per_cpu *self)
{
    struct error error;

    if (!self->filter || !self->perf.setting.waits)
        return;
    self->switches = sched_switch_new(self->filter, wait_period(self->perf.setting.plan), &error);
    self->perf.sampler.reports_waits = self->switches;
    if (!self->switches)
        log_debug("%s", error.message);
}

static struct sampler *per_cpu_open(const struct sampler_setting *setting, struct error *error)
{
    if (!may_watch_cpus(error))
        return NULL;

    struct per_cpu *self = NEW(struct per_cpu);

    if (!load_filter(self, setting, error) ||
        !perf_sampler_start(&self->perf, &per_cpu_sampler, setting, self->filter, error) ||
        !open_events(self, error) || (self->perf.others && !open_others(self, error))) {
        per_cpu_free(&self->perf.sampler);
        return NULL;
    }
    follow_switches(self);
    if (main_program(setting->plan) == FILTER_PRECISE_EVENT)
        self->perf.sampler.why_no_capture =
            "the samples of a precise event cannot carry them; leave out its :p";
    else if (self->filter)
        self->perf.sampler.why_no_capture = filter_why_no_capture(self->filter);
    return &self->perf.sampler;
}

static bool per_cpu_attach(struct sampler *sampler, pid_t pid, UNUSED bool is_born,
                           struct error *error)
{
    struct bpf_filter *filter = ((struct per_cpu *)sampler)->filter;

    return !filter || filter_add(filter, pid, error);
}

static void per_cpu_detach(struct sampler *sampler, pid_t pid)
{
    struct bpf_filter *filter = ((struct per_cpu *)sampler)->filter;

    if (filter)
        filter_remove(filter, pid);
}

static void per_cpu_configure(struct sampler *sampler, pid_t pid,
                              const struct capture_settings *settings)
{
    struct bpf_filter *filter = ((struct per_cpu *)sampler)->filter;

    if (filter)
        filter_configure(filter, pid, settings);
}

/* The BPF programs stay, and so does all that their maps have learnt. */
static bool per_cpu_set_rate(struct sampler *sampler, const struct sampler_plan *plan)
{
    struct per_cpu *self = (struct per_cpu *)sampler;
    uint64_t period = plan->frequency ?: plan->period;
    uint64_t of_others = plan->others_period ?: plan->others_frequency;

    ARRAY_EACH (event, &self->perf.events)
        if ((event->is_planned || event->is_other) &&
            ioctl(event->fd, PERF_EVENT_IOC_PERIOD, event->is_other ? &of_others : &period) != 0)
            return false;
    if (self->for_others)
        event_filter_set_rate(self->for_others, plan->others_period, plan->others_frequency);
    return !self->switches || sched_switch_set_period(wait_period(plan));
}

/*
 * If their count has grown by more than that factor. They are not added to the lost samples, since
 * the kernel does not say whose they were.
 */
static void tell_of_skipped(struct per_cpu *self, uint64_t growth)
{
    uint64_t skipped = self->for_others ? event_filter_count_skipped(self->for_others) : 0;

    if (skipped <= self->skipped_told * growth)
        return;
    self->skipped_told = skipped;
    batcher_note(self->perf.setting.batcher,
                 "up to %" PRIu64 " occurrences of tracepoints are missing so far: the kernel "
                 "skipped that many on the whole machine, where eBPF was busy",
                 skipped);
}

/*
 * An event dies when its CPU goes offline, and stays dead when the CPU returns. That can happen
 * between two looks at the list of CPUs, but it shows: the event's time stands still.
 */
static bool per_cpu_housekeep(struct sampler *sampler)
{
    struct per_cpu *self = (struct per_cpu *)sampler;

    ARRAY_EACH (canary, &self->canaries) {
        uint64_t enabled = event_read(canary->event).enabled;

        if (enabled <= canary->time_enabled)
            return false;
        canary->time_enabled = enabled;
    }
    tell_of_skipped(self, 10);
    return perf_sampler_housekeep(sampler);
}

static void per_cpu_take_sums(struct sampler *sampler, int64_t time)
{
    struct per_cpu *self = (struct per_cpu *)sampler;

    if (self->exits)
        domain_add_exits(self->exits, self->perf.setting.processes, self->perf.setting.batcher,
                         time);
}

static void per_cpu_count_losses(struct sampler *sampler, int64_t end)
{
    tell_of_skipped((struct per_cpu *)sampler, 1);
    perf_sampler_count_losses(sampler, end);
}

const struct sampler_operations per_cpu_sampler = {
    .open = per_cpu_open,
    .free = per_cpu_free,
    .attach = per_cpu_attach,
    .detach = per_cpu_detach,
    .configure = per_cpu_configure,
    .drain = perf_sampler_drain,
    .set_unattended = perf_sampler_set_unattended,
    .set_rate = per_cpu_set_rate,
    .tune = perf_sampler_tune,
    .housekeep = per_cpu_housekeep,
    .take_sums = per_cpu_take_sums,
    .count_losses = per_cpu_count_losses,
};
