/* Which events to count, and by what means each can be counted here. */
#pragma once

#include "agent/stat/proc_accounting.h"
#include "probe/event/hybrid.h"
#include "probe/event/topdown.h"

#define PLAN_NONE SIZE_MAX

enum counter_source {
    SOURCE_NONE,
    SOURCE_PERF,
    SOURCE_PROC,
};

struct planned_event {
    struct event event;
    enum counter_source source;
    char reason[256]; /* why the source is not perf; or, if unproven, what a zero means */
    bool is_unproven; /* it stayed at zero in its trial, so a zero may mean that it is dead */
    bool is_narrowed; /* to user mode, for want of privilege */
    bool is_term;     /* of top-down, and not shown by itself */

    struct perf_event_attr attrs[CORE_KIND_LIMIT]; /* with SOURCE_PERF */
    size_t attr_count;
    enum accounting_measure measure; /* with SOURCE_PROC */
};

struct counter_plan {
    struct planned_event *events;
    size_t count;
    /* One for each tracepoint. Closing its last event is slow, so that happens only at the end. */
    ARRAY(int) held_open;

    bool wants_topdown;
    const struct topdown_model *topdown; /* NULL if it is not wanted or cannot be had */
    char topdown_blocker[768];
    size_t terms[TERM_COUNT]; /* where each is in `events`, or PLAN_NONE */
};

/* Each of `names` is a list with commas. With none, takes the usual events. Runs their trials. */
struct counter_plan *counter_plan_new(const string_list *names, bool wants_topdown,
                                      struct error *error);
void counter_plan_free(struct counter_plan *plan);
DEFINE_AUTO(counter_plan)

/* Takes from /proc what it has, and gives up the rest. An event keeps an earlier obstacle. */
void counter_plan_without_perf(struct counter_plan *plan, const char *reason);

bool counter_plan_uses(const struct counter_plan *plan, enum counter_source source);
size_t counter_plan_tracepoints(const struct counter_plan *plan);
/* The descriptors that one thread takes. */
size_t counter_plan_descriptors(const struct counter_plan *plan);
