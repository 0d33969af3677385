/* The kinds of core in a hybrid processor, each of which has a PMU of its own. */
#pragma once

#include "probe/event/event.h"
#include "probe/event/perf_syscall.h"

#define CORE_KIND_LIMIT 4

/* A processor whose cores are all alike has no kinds. */
struct core_kinds {
    struct core_kind {
        uint32_t pmu_type;
        cpu_list cpus;
    } kinds[CORE_KIND_LIMIT];
    size_t count;
};

/* This machine's, read once. */
const struct core_kinds *core_kinds_here(void);

/* As event_on_cpu(). */
bool core_kinds_select(const struct core_kinds *cores, const struct event *event, int cpu,
                       struct perf_event_attr *attr);

/* For a counter that follows a thread, and counts while it is on one kind of core. */
bool core_kind_select(const struct core_kind *kind, const struct event *event,
                      struct perf_event_attr *attr);
