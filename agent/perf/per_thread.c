/*
 * An event for each thread on each CPU, which new threads and children inherit. It needs no
 * privilege, but in a guest every context switch of a target then costs exits to the hypervisor.
 */
#include "agent/broker/client.h"
#include "agent/perf/duty_cycle.h"
#include "agent/perf/event_attr.h"
#include "agent/perf/perf_sampler.h"
#include "common/log.h"

#include <errno.h>
#include <poll.h>

/* Threads born during a pass may have inherited nothing. A busy pool never settles, so it ends. */
#define PASS_LIMIT 4

static void per_thread_free(struct sampler *sampler)
{
    perf_sampler_release((struct perf_sampler *)sampler);
    free(sampler);
}

static struct perf_event_attr attr_for_windows(const struct perf_sampler *perf)
{
    struct perf_event_attr attr = perf->attr;

    event_attr_drop_sideband(&attr);
    attr.sample_period = duty_cycle_window_period(perf->duty_cycle);
    return attr;
}

/* Births, exits and mappings must be told between the windows too. This event has no timer. */
static struct perf_event_attr attr_for_sideband(const struct perf_sampler *perf)
{
    struct perf_event_attr attr = perf->attr;

    event_attr_select_software(&attr, PERF_COUNT_SW_DUMMY, 1);
    attr.read_format &= ~(uint64_t)FORMAT_LOST;
    return attr;
}

static bool attr_for_other(const struct perf_sampler *perf, size_t index, int cpu,
                           struct perf_event_attr *attr)
{
    if (!perf->others || !other_events_attr(perf->others, perf->setting.plan, index, cpu, attr))
        return false;
    attr->inherit = 1;
    return true;
}

static struct sampler *per_thread_open(const struct sampler_setting *setting, struct error *error)
{
    struct perf_sampler *perf = NEW(struct perf_sampler);

    if (!perf_sampler_start(perf, &per_thread_sampler, setting, false, error)) {
        per_thread_free(&perf->sampler);
        return NULL;
    }
    perf->attr.inherit = 1;
    perf->may_see_double = true;
    if (setting->plan->event.is_clock)
        perf->duty_cycle = duty_cycle_new(setting->processes, (int64_t)setting->plan->period,
                                          setting->machine->is_guest);
    ARRAY_EACH (cpu, perf->cpus) {
        struct perf_event_attr attr;

        if (event_attr_on_cpu(&setting->plan->event, &perf->attr, *cpu, &attr))
            broker_do(BROKER_CALL(REQUEST_ALLOW_EVENT, &attr));
        for (size_t index = 0; index < setting->plan->events.count; index++)
            if (attr_for_other(perf, index, *cpu, &attr))
                broker_do(BROKER_CALL(REQUEST_ALLOW_EVENT, &attr));
    }
    if (sampler_plan_has_tracepoints(setting->plan) && !setting->plan->others_period)
        log_note("eBPF cannot thin these tracepoints here; if samples are lost, add -c 100");
    if (perf->duty_cycle) {
        struct perf_event_attr windows = attr_for_windows(perf), sideband = attr_for_sideband(perf);

        broker_do(BROKER_CALL(REQUEST_ALLOW_EVENT, &windows));
        broker_do(BROKER_CALL(REQUEST_ALLOW_EVENT, &sideband));
        perf->sampler.drain_every = 0;
    }
    return &perf->sampler;
}

static int open_event(struct perf_sampler *perf, struct perf_event_attr attr, pid_t tid,
                      size_t place)
{
    struct event_request request = {attr, tid, perf->cpus->items[place]};

    return perf_sampler_add_event(perf, broker_open(BROKER_CALL(REQUEST_OPEN_EVENT, &request)),
                                  place, -1);
}

static bool open_with_windows(struct perf_sampler *perf, pid_t tid, size_t place)
{
    int sideband = open_event(perf, attr_for_sideband(perf), tid, place);
    int event = sideband < 0 ? -1 : open_event(perf, attr_for_windows(perf), tid, place);

    if (event >= 0)
        duty_cycle_add_event(perf->duty_cycle, tid, event, sideband);
    return event >= 0;
}

/* Succeeds without an event on a CPU that lacks it. */
static bool open_planned(struct perf_sampler *perf, pid_t tid, size_t place)
{
    struct perf_event_attr attr;

    if (duty_cycle_has_thread(perf->duty_cycle, tid))
        return open_with_windows(perf, tid, place);
    if (!event_attr_on_cpu(&perf->setting.plan->event, &perf->attr, perf->cpus->items[place],
                           &attr))
        return true;
    if (open_event(perf, attr, tid, place) < 0)
        return false;
    perf_sampler_mark_event(perf, 0, false);
    return true;
}

static bool open_others(struct perf_sampler *perf, pid_t tid, size_t place)
{
    for (size_t index = 0; index < perf->setting.plan->events.count; index++) {
        struct perf_event_attr attr;

        if (!attr_for_other(perf, index, perf->cpus->items[place], &attr))
            continue;

        int event = open_event(perf, attr, tid, place);

        if (event < 0)
            return false;
        perf_sampler_mark_event(perf, index, true);
        other_events_note_opened(perf->others, event, index);
    }
    return true;
}

/* Returns 0 or an errno. A thread that has gone is no failure. */
static int attach_new_threads(struct perf_sampler *perf, pid_t pid, struct map *attached)
{
    AUTO(array) pid_list tids = {0};

    task_list_threads(pid, &tids);
    ARRAY_EACH (tid, &tids) {
        if (map_get(attached, *tid))
            continue;
        map_put(attached, *tid, perf);
        for (size_t place = 0; place < perf->cpus->count; place++)
            if (!(open_planned(perf, *tid, place) && open_others(perf, *tid, place)) &&
                errno != ESRCH)
                return errno;
    }
    return 0;
}

static bool per_thread_attach(struct sampler *sampler, pid_t pid, bool is_born, struct error *error)
{
    struct perf_sampler *perf = (struct perf_sampler *)sampler;
    AUTO(map) struct map attached = {0};
    size_t first_event = perf->events.count, known = SIZE_MAX;
    int code = 0;

    if (is_born)
        return true;
    for (int pass = 0; pass < PASS_LIMIT && !code && known != attached.count; pass++) {
        known = attached.count;
        code = attach_new_threads(perf, pid, &attached);
    }
    if (!code && perf->events.count > first_event)
        return true;
    while (perf->events.count > first_event)
        perf_sampler_close_event(perf, first_event);
    return broker_explain_refusal(pid, perf->setting.plan->kind, code ? code : ESRCH, error);
}

/* Its events live on in the descendants that inherited them, so housekeeping closes them. */
static void per_thread_detach(UNUSED struct sampler *sampler, UNUSED pid_t pid)
{
}

static bool per_thread_housekeep(struct sampler *sampler)
{
    struct perf_sampler *perf = (struct perf_sampler *)sampler;

    if (perf->others)
        other_events_forget_closed(perf->others);
    /* An event hangs up once its thread and all that inherited from it are gone. */
    for (size_t i = perf->events.count; i-- > 0;)
        if (poll(&(struct pollfd){.fd = perf->events.items[i].fd}, 1, 0) > 0)
            perf_sampler_close_event(perf, i);
    return perf_sampler_housekeep(sampler);
}

static void detach_all(struct perf_sampler *perf)
{
    while (perf->events.count)
        perf_sampler_close_event(perf, 0);
    perf->sampler.is_detached = true;
}

static void tell_of_windows(struct perf_sampler *perf)
{
    if (!perf->has_told_of_windows)
        batcher_note(perf->setting.batcher,
                     "threads that switch or fork constantly were sampled in short windows, which "
                     "widens the margins; root needs no windows");
    perf->has_told_of_windows = true;
}

/* An event is switched along with all that inherited it, so a change needs new ones for all. */
static bool per_thread_tune(struct sampler *sampler)
{
    struct perf_sampler *perf = (struct perf_sampler *)sampler;

    if (perf->duty_cycle && duty_cycle_choose_threads(perf->duty_cycle)) {
        tell_of_windows(perf);
        detach_all(perf);
        perf_sampler_drain(sampler, clock_monotonic()); /* or the new events would seem doubles */
        sampler->drain_every = 0;
    } else if (perf->duty_cycle) {
        int64_t due =
            duty_cycle_run(perf->duty_cycle, batcher_design_effect(perf->setting.batcher));

        sampler->drain_every = MIN(MAX(due - clock_monotonic(), 0), DRAIN_INTERVAL);
    }
    return perf_sampler_tune(sampler);
}

/* PERF_EVENT_IOC_PERIOD does not reach the events that were inherited. */
static bool per_thread_set_rate(struct sampler *sampler, const struct sampler_plan *plan)
{
    struct perf_sampler *perf = (struct perf_sampler *)sampler;

    detach_all(perf);
    perf->attr.sample_period = plan->frequency ?: plan->period;
    if (perf->duty_cycle)
        duty_cycle_set_period(perf->duty_cycle, (int64_t)plan->period);
    return true;
}

const struct sampler_operations per_thread_sampler = {
    .open = per_thread_open,
    .free = per_thread_free,
    .attach = per_thread_attach,
    .detach = per_thread_detach,
    .drain = perf_sampler_drain,
    .set_unattended = perf_sampler_set_unattended,
    .set_rate = per_thread_set_rate,
    .tune = per_thread_tune,
    .housekeep = per_thread_housekeep,
    .count_losses = perf_sampler_count_losses,
};
