#include "agent/stat/counter_plan.h"

#include "common/buffer.h"
#include "common/text.h"
#include "probe/event_trial.h"
#include "probe/platform/credentials.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Four hardware events, which most PMUs can count at once. */
#define USUAL_EVENTS \
    "task-clock,cycles,instructions,cache-misses,branch-misses,page-faults,context-switches"
/* Top-down leaves no counter free. */
#define USUAL_SOFTWARE_EVENTS "task-clock,page-faults,context-switches"

static void do_without_perf(struct planned_event *planned, const char *reason)
{
    *planned = (struct planned_event){.event = planned->event, .is_term = planned->is_term};
    snprintf(planned->reason, sizeof(planned->reason), "%s", reason);
    if (proc_accounting_measure_for(&planned->event, &planned->measure))
        planned->source = SOURCE_PROC;
}

static void choose_source(struct planned_event *planned)
{
    struct event_trial trial;

    event_try_counting(&planned->event, &trial);
    if (trial.verdict == EVENT_UNAVAILABLE) {
        do_without_perf(planned, trial.reason);
        return;
    }
    snprintf(planned->reason, sizeof(planned->reason), "%s", trial.reason);
    planned->source = SOURCE_PERF;
    planned->is_unproven = trial.verdict == EVENT_UNPROVEN;
    planned->is_narrowed = trial.is_narrowed && !planned->event.is_clock;
    planned->attr_count = trial.attr_count;
    memcpy(planned->attrs, trial.attrs, sizeof(planned->attrs));
}

static void hold_open(struct counter_plan *plan, const struct event *tracepoint)
{
    struct perf_event_attr attr = tracepoint->attr;

    attr.disabled = attr.exclude_kernel = 1;

    int event = perf_open(&attr, 0, -1, -1);

    if (event >= 0)
        ARRAY_PUSH(&plan->held_open, event);
}

static bool add_events(struct counter_plan *plan, const string_list *names, struct error *error)
{
    const char *usual = plan->wants_topdown ? USUAL_SOFTWARE_EVENTS : USUAL_EVENTS;
    AUTO(array) event_list events = {0};

    ARRAY_EACH (list, names)
        if (!event_list_parse(*list, &events, error))
            return false;
    if (!names->count && !event_list_parse(usual, &events, error))
        return false;
    plan->events = allocate(events.count + TERM_COUNT, sizeof(*plan->events));
    ARRAY_EACH (event, &events)
        plan->events[plan->count++].event = *event;
    return true;
}

static void add_topdown(struct counter_plan *plan)
{
    struct error error;
    const struct topdown_model *model = topdown_model_here(&error);
    AUTO(buffer) struct buffer missing = {0};
    const char *reason = NULL;
    size_t count = plan->count;

    if (!model) {
        snprintf(plan->topdown_blocker, sizeof(plan->topdown_blocker), "%s", error.message);
        return;
    }
    for (int term = 0; term < TERM_COUNT; term++) {
        struct planned_event *planned = &plan->events[count];

        plan->terms[term] = PLAN_NONE;
        if (!topdown_event(model, term, &planned->event))
            continue;
        plan->terms[term] = count++;
        choose_source(planned);
        planned->is_term = true;
        planned->is_unproven = false;
        if (planned->source == SOURCE_NONE) {
            buffer_printf(&missing, "%s%s", reason ? ", " : "", planned->event.name);
            reason = reason ? reason : planned->reason;
        }
    }
    if (reason) {
        snprintf(plan->topdown_blocker, sizeof(plan->topdown_blocker),
                 "the formula for %s is missing %s: %s", model->name, buffer_text(&missing),
                 reason);
        return;
    }
    plan->topdown = model;
    plan->count = count;
}

struct counter_plan *counter_plan_new(const string_list *names, bool wants_topdown,
                                      struct error *error)
{
    AUTO(counter_plan) struct counter_plan *plan = NEW(struct counter_plan);
    struct access access;

    plan->wants_topdown = wants_topdown;
    if (!add_events(plan, names, error))
        return NULL;
    access_gather(&access);
    if (access.perf_seccomp == SECCOMP_KILLS) {
        counter_plan_without_perf(plan,
                                  "a seccomp filter refuses perf_event_open; see `virtprof probe`");
        return TAKE(plan);
    }
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->events[i].event.is_tracepoint)
            hold_open(plan, &plan->events[i].event);
        choose_source(&plan->events[i]);
    }
    if (wants_topdown)
        add_topdown(plan);
    return TAKE(plan);
}

void counter_plan_free(struct counter_plan *plan)
{
    if (!plan)
        return;
    ARRAY_EACH (event, &plan->held_open)
        close(*event);
    ARRAY_RELEASE(&plan->held_open);
    free(plan->events);
    free(plan);
}

void counter_plan_without_perf(struct counter_plan *plan, const char *reason)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!*plan->events[i].reason || plan->events[i].source == SOURCE_PERF)
            do_without_perf(&plan->events[i], reason);
    plan->topdown = NULL;
    if (!*plan->topdown_blocker)
        snprintf(plan->topdown_blocker, sizeof(plan->topdown_blocker), "%s", reason);
}

bool counter_plan_uses(const struct counter_plan *plan, enum counter_source source)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->events[i].source == source)
            return true;
    return false;
}

size_t counter_plan_tracepoints(const struct counter_plan *plan)
{
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++)
        count += plan->events[i].event.is_tracepoint;
    return count;
}

size_t counter_plan_descriptors(const struct counter_plan *plan)
{
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++)
        count += plan->events[i].attr_count;
    return count;
}
