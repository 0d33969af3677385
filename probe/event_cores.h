/* The kinds of core in a hybrid processor, each of which has a PMU of its own. */
#pragma once

#include "probe/event.h"
#include "probe/perf.h"

#define CORE_KIND_LIMIT 4
#define EVENT_SOURCES "/sys/bus/event_source/devices"

/* A processor whose cores are all alike has no kinds. */
struct core_kinds {
    struct core_kind {
        uint32_t pmu_type;
        cpu_list cpus;
    } kinds[CORE_KIND_LIMIT];
    size_t count;
};

/* From a folder laid out like EVENT_SOURCES. */
void core_kinds_read(const char *folder, struct core_kinds *cores);
void core_kinds_release(struct core_kinds *cores);
#define core_kinds_auto core_kinds_release
/* This machine's, read once. */
const struct core_kinds *core_kinds_here(void);

/* As event_on_cpu(). */
bool core_kinds_select(const struct core_kinds *cores, const struct event *event, int cpu,
                       struct perf_event_attr *attr);

/* For a counter that follows a thread, and counts while it is on one kind of core. */
bool core_kind_select(const struct core_kind *kind, const struct event *event,
                      struct perf_event_attr *attr);
