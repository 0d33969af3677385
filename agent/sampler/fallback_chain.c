#include "agent/sampler/fallback_chain.h"

#include "common/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* The percent of a CPU that a PMU's interrupts may cost a stream that has no limit of its own. */
#define CONTINUOUS_COST_LIMIT 1

/*
 * A timer at a round rate can meet a program's own in the same phase every time. So its period is
 * shorter by a random part, between this and twice this, and as many of its ticks are dropped.
 */
#define OUT_OF_STEP 0.025
#define PRECISE_PERIOD_STEP 16 /* AMD's IBS takes no other */

static enum sampler_kind named_kind(const struct sampling_options *options)
{
    return options->sampler ? sampler_named(options->sampler) : SAMPLER_NONE;
}

static bool can_sample(enum sampler_kind kind, const struct event *event)
{
    return kind == SAMPLER_HARDWARE ? event->is_hardware : event->is_clock;
}

/* Only the main event can weigh CPU time, or give its exact addresses. */
static int claim_to_be_main(const struct event *event)
{
    if (event->is_clock || event->is_cycles)
        return 3;
    return event->attr.precise_ip ? 2 : !event->is_tracepoint;
}

static void put_main_first(event_list *events)
{
    struct event *main = events->items;

    ARRAY_EACH (event, events)
        if (claim_to_be_main(event) > claim_to_be_main(main))
            main = event;

    struct event moved = *main;

    memmove(events->items + 1, events->items, (main - events->items) * sizeof(moved));
    events->items[0] = moved;
}

bool sampler_plan_check(const struct sampling_options *options, event_list *events,
                        struct error *error)
{
    enum sampler_kind kind = named_kind(options);

    if (options->frequency && options->period) {
        error_usage(error, "-F and -c both say when to take a sample");
        return error_remedy(error, "give one of them");
    }
    if (options->period && !options->event && kind == SAMPLER_NONE) {
        error_usage(error, "-c counts events, but no event was named");
        return error_remedy(error, "add -e EVENT, or give a rate with -F");
    }
    if (options->exits && kind == SAMPLER_PTRACE)
        return error_usage(error, "--exits needs eBPF, which the ptrace sampler does without");
    if (!options->event)
        return true;
    if (!event_list_parse(options->event, events, error))
        return false;
    put_main_first(events);

    const struct event *event = &events->items[kind == SAMPLER_PTRACE ? events->count - 1 : 0];

    if (kind == SAMPLER_NONE || (can_sample(kind, event) && event == events->items))
        return true;
    error_usage(error, "the %s sampler cannot sample %s", options->sampler, event->name);
    return error_remedy(error, "leave out --sampler: the event decides it");
}

bool sampler_plan_has_tracepoints(const struct sampler_plan *plan)
{
    ARRAY_EACH (event, &plan->events)
        if (event->is_tracepoint)
            return true;
    return false;
}

bool sampler_plan_has_others(const struct sampler_plan *plan)
{
    return plan->events.count > 1 || plan->event.is_tracepoint;
}

uint64_t sampler_plan_rate(const struct sampler_plan *plan)
{
    return plan->weighs_time ? SECOND / plan->weight : plan->frequency;
}

static bool check_rate(const struct sampler_plan *plan, uint32_t highest, struct error *error)
{
    if (plan->kind == SAMPLER_PTRACE || sampler_plan_rate(plan) <= highest)
        return true;
    error_set(error, "cannot take %" PRIu64 " samples a second: the kernel allows %u",
              sampler_plan_rate(plan), highest);
    return error_remedy(error,
                        "ask for fewer, or: sudo sysctl kernel.perf_event_max_sample_rate=%" PRIu64,
                        sampler_plan_rate(plan));
}

static void adjust_period(struct sampler_plan *plan)
{
    static uint64_t state;

    if (plan->event.is_clock) {
        plan->samples_kept = 1 - OUT_OF_STEP * (1 + random_fraction(&state));
        plan->period = MAX((uint64_t)((double)plan->period * plan->samples_kept), 1);
    }
}

static uint64_t allowed_period(const struct event *event, uint64_t period)
{
    return event->attr.precise_ip && event->is_cycles ? roundup(period, PRECISE_PERIOD_STEP)
                                                      : period;
}

/*
 * Cycles get a fixed period from the rate that the trial measured. Asked for a frequency, the
 * kernel would reprogram the counter at every tick, which costs a guest an exit each time.
 */
void sampler_plan_set_rate(struct sampler_plan *plan, const struct plan_request *request,
                           const struct assessment *machine)
{
    const struct sampling_options *options = &request->options;
    uint32_t frequency = options->frequency;
    uint64_t period =
        allowed_period(&plan->event, (uint64_t)((double)options->period * request->slowdown));
    uint64_t per_second = plan->event.is_clock    ? SECOND
                          : plan->event.is_cycles ? machine->cycles_per_second
                                                  : 0;

    if (!frequency)
        frequency = MIN(request->default_frequency, request->highest_frequency);
    frequency = MAX((uint32_t)(frequency / request->slowdown), 1);
    plan->others_period = (uint64_t)((double)options->period * request->slowdown);
    plan->others_frequency = frequency;
    plan->weighs_time = per_second != 0;
    plan->samples_kept = 1;
    if (!plan->weighs_time) {
        plan->period = period;
        plan->frequency = period ? 0 : frequency;
        plan->weight = MAX(period, 1);
        return;
    }
    plan->period = period ?: allowed_period(&plan->event, MAX(per_second / frequency, 1));
    plan->weight = period ? (uint64_t)((double)plan->period * SECOND / per_second)
                          : (uint64_t)SECOND / frequency;
    plan->weight = MAX(plan->weight, 1);
    adjust_period(plan);
}

static bool add_plan(struct fallback_chain *chain, enum sampler_kind kind, const char *reason,
                     const struct plan_request *request, const struct assessment *machine,
                     struct error *error)
{
    struct sampler_plan *plan = &chain->plans[chain->count++];
    const char *usual = kind == SAMPLER_HARDWARE ? "cycles" : "cpu-clock";

    *plan =
        (struct sampler_plan){.kind = kind, .name = sampler_name(kind), .events = request->events};
    snprintf(plan->reason, sizeof(plan->reason), "%s", reason);
    if (plan->events.count)
        plan->event = plan->events.items[0];
    else if (!event_parse(usual, &plan->event, error))
        return false;
    if (plan->event.is_tracepoint)
        plan->event.attr =
            (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY};
    if (!can_sample(kind, &plan->event))
        plan->name = "software";
    sampler_plan_set_rate(plan, request, machine);
    return check_rate(plan, request->highest_frequency, error);
}

static bool plan_named(const struct plan_request *request, const struct assessment *machine,
                       struct fallback_chain *chain, struct error *error)
{
    enum sampler_kind kind = named_kind(&request->options);
    struct event event = request->events.count ? request->events.items[0] : (struct event){0};

    if (kind == SAMPLER_NONE)
        kind = event.is_hardware ? SAMPLER_HARDWARE : SAMPLER_TIMER;

    /* The trial was of cycles. Another hardware event may work where they do not, if perf does. */
    bool is_untried =
        event.is_hardware && !event.is_cycles && machine->samplers[SAMPLER_TIMER].works;

    if (!machine->samplers[kind].works && !is_untried) {
        *error = machine->samplers[kind].blocker;
        if (request->options.event)
            return error_prefix(error, "cannot sample %s", event.name);
        return error_prefix(error, "cannot use the %s sampler", sampler_name(kind));
    }
    return add_plan(chain, kind,
                    request->options.sampler ? "it was asked for" : "its event was asked for",
                    request, machine, error);
}

static bool is_too_costly(const struct plan_request *request, const struct assessment *machine)
{
    uint32_t frequency =
        request->options.frequency ? request->options.frequency : request->default_frequency;

    return request->is_continuous && machine->samplers[SAMPLER_TIMER].works &&
           (double)machine->hardware_sample_cost * frequency >
               (request->max_overhead ?: CONTINUOUS_COST_LIMIT) / 100 * SECOND;
}

bool fallback_chain_plan(const struct plan_request *request, const struct assessment *machine,
                         struct fallback_chain *chain, struct error *error)
{
    enum sampler_kind first = machine->sampler;
    char reason[sizeof(machine->reason)];

    chain->count = chain->current = 0;
    if (request->options.sampler || request->options.event)
        return plan_named(request, machine, chain, error);
    if (request->options.is_dump)
        return add_plan(chain, SAMPLER_TIMER, "a dump needs no more", request, machine, error);

    snprintf(reason, sizeof(reason), "%s", machine->reason);
    if (first == SAMPLER_HARDWARE && is_too_costly(request, machine)) {
        first = SAMPLER_TIMER;
        snprintf(reason, sizeof(reason),
                 "a sample from this vPMU costs %" PRId64 " us, too much to leave running",
                 machine->hardware_sample_cost / MICROSECOND);
    }
    if (first == SAMPLER_HARDWARE && request->has_domains &&
        machine->samplers[SAMPLER_TIMER].works) {
        first = SAMPLER_TIMER;
        snprintf(reason, sizeof(reason), "hardware events leave out the time in KVM guests");
    }
    for (enum sampler_kind kind = first; kind <= SAMPLER_TIMER; kind++)
        if (machine->samplers[kind].works &&
            !add_plan(chain, kind, reason, request, machine, error))
            return false;
    if (chain->count)
        return true;

    *error = machine->samplers[SAMPLER_TIMER].blocker;
    return error_prefix(error, "cannot sample with perf events");
}

const struct sampler_plan *fallback_chain_current(const struct fallback_chain *chain)
{
    return &chain->plans[chain->current];
}

bool fallback_chain_has_next(const struct fallback_chain *chain)
{
    return chain->current + 1 < chain->count;
}

void fallback_chain_advance(struct fallback_chain *chain, const char *failed)
{
    const char *name = fallback_chain_current(chain)->name;
    struct sampler_plan *next = &chain->plans[++chain->current];

    snprintf(next->reason, sizeof(next->reason), "the %s sampler %.400s", name, failed);
}

Virtprof__Sampling sampler_plan_describe(const struct sampler_plan *plan)
{
    Virtprof__Sampling description = VIRTPROF__SAMPLING__INIT;

    description.sampler = (char *)plan->name;
    description.reason = (char *)plan->reason;
    description.event = (char *)plan->event.name;
    description.unit =
        plan->weighs_time ? VIRTPROF__UNIT__UNIT_NANOSECONDS : VIRTPROF__UNIT__UNIT_EVENTS;
    description.period = plan->weight;
    return description;
}
