/* What to ask of the kernel for a sampling event. Features are tried, never assumed. */
#pragma once

#include "agent/sampler/fallback_chain.h"

/* As much of the stack as fits in a record beside the rest of a sample. */
#define LARGEST_STACK_COPY 65528
/* PERF_FORMAT_LOST, which headers before Linux 6.0 lack. */
#define FORMAT_LOST (1U << 4)

/* The richest attributes that the kernel accepts from this user, found by trials on this thread. */
bool event_attr_negotiate(const struct sampler_plan *plan, struct perf_event_attr *attr,
                          struct error *error);

/* For an event that shares the rings of the one that was granted `main`. It has no rate yet. */
bool event_attr_negotiate_other(const struct event *event, const struct perf_event_attr *main,
                                struct perf_event_attr *attr, struct error *error);

/* `attr`, selecting the event on one CPU. False if that CPU has no such event. */
bool event_attr_on_cpu(const struct event *event, const struct perf_event_attr *attr, int cpu,
                       struct perf_event_attr *on_cpu);

void event_attr_select_software(struct perf_event_attr *attr, uint64_t config, uint64_t period);
/* Has the kernel copy at most so much of the stack, or none. The registers stay. */
void event_attr_limit_stack(struct perf_event_attr *attr, uint32_t size);
void event_attr_drop_stack(struct perf_event_attr *attr);
/* Sideband records are what the kernel tells of mappings, names, births and exits. */
void event_attr_drop_sideband(struct perf_event_attr *attr);
