#include "agent/stat/counter_plan.h"

#include "common/buffer.h"
#include "common/text.h"
#include "probe/event_trial.h"
#include "probe/platform/credentials.h"

#include <stdio.h>
#include <string.h>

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

static bool has_event(const struct counter_plan *plan, const char *name)
{
    for (size_t i = 0; i < plan->count; i++)
        if (text_equal(plan->events[i].event.name, name))
            return true;
    return false;
}

static bool add_list(struct counter_plan *plan, const char *list, struct error *error)
{
    const size_t limit = PLAN_LIMIT - TERM_COUNT;
    AUTO_FREE char *copy = text_copy(list);

    for (char *rest = copy; rest;) {
        const char *name = text_trim(strsep(&rest, ","));

        if (has_event(plan, name))
            continue;
        if (plan->count == limit)
            return error_usage(error, "cannot count more than %zu events at once", limit);
        if (!event_parse(name, &plan->events[plan->count++].event, error))
            return false;
    }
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

    for (size_t i = 0; i < names->count; i++)
        if (!add_list(plan, names->items[i], error))
            return NULL;
    if (names->count == 0 &&
        !add_list(plan, wants_topdown ? USUAL_SOFTWARE_EVENTS : USUAL_EVENTS, error))
        return NULL;
    plan->wants_topdown = wants_topdown;
    access_gather(&access);
    if (access.perf_seccomp == SECCOMP_KILLS) {
        counter_plan_without_perf(plan,
                                  "a seccomp filter refuses perf_event_open; see `virtprof probe`");
        return TAKE(plan);
    }
    for (size_t i = 0; i < plan->count; i++)
        choose_source(&plan->events[i]);
    if (wants_topdown)
        add_topdown(plan);
    return TAKE(plan);
}

void counter_plan_free(struct counter_plan *plan)
{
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

size_t counter_plan_descriptors(const struct counter_plan *plan)
{
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++)
        count += plan->events[i].attr_count;
    return count;
}
