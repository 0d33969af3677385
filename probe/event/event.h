/* Events by name. */
#pragma once

#include "common/array.h"
#include "common/error.h"

#include <linux/perf_event.h>

#define EVENT_LIMIT 1000 /* in one run */

struct event {
    char name[128];
    struct perf_event_attr attr; /* type, config and what the name's modifiers exclude */
    bool is_hardware, is_tracepoint;
    bool is_clock;       /* counts nanoseconds: cpu-clock or task-clock */
    bool is_cycles;      /* counts the core's cycles */
    bool is_kernel_only; /* never happens in user mode, so excluding the kernel leaves zero */
    bool is_rare;        /* a sound counter may stay at zero during a trial */
    bool is_of_one_pmu;  /* its encoding means something else on another kind of core */
};

typedef ARRAY(struct event) event_list;

/* Takes perf's common names, and whatever libpfm4 knows. A wrong name gets suggestions. */
bool event_parse(const char *name, struct event *event, struct error *error);
/*
 * Appends those of a list with commas that `events` lacks. Beside those names, it takes
 * tracepoints, as SUBSYSTEM:NAME with shell patterns.
 */
bool event_list_parse(const char *list, event_list *events, struct error *error);

/*
 * Gives the attributes that select the event on one CPU, since a hybrid processor has a PMU for
 * each kind of core. False if that CPU has no such event.
 */
bool event_on_cpu(const struct event *event, int cpu, struct perf_event_attr *attr);

/* Tries it on a known workload, so that an event that opens but is dead is refused too. */
bool event_can_sample(const struct event *event, struct error *error);

/* Appends those of perf's common events that count here, by trial. */
void event_list_working(event_list *working);
