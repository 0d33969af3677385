/* The BPF programs for tracepoints, and for the events beside a run's main one. Linux 5.15. */
#pragma once

#include "agent/bpf/sample_filter.h"
#include "probe/event/event.h"

struct event_filter;

/*
 * Attaches to the tracepoints among `events`, on every CPU. Set a rate before any target is added.
 * Samples go to the filter's outputs, and tell their event's place in the list, which must outlive
 * the result.
 */
struct event_filter *event_filter_new(const struct bpf_filter *filter, const event_list *events,
                                      struct error *error);
void event_filter_free(struct event_filter *self);
DEFINE_AUTO(event_filter)

/* Whether the programs choose among the event's occurrences, so that its own period must be 1. */
bool event_filter_thins(const struct event *event);
/* For an open event that is no tracepoint. Sets errno. */
bool event_filter_attach(struct event_filter *self, int event, size_t place_in_list);
/*
 * Occurrences of its tracepoints, in any process, for which the kernel ran no program because
 * another was running on that CPU. Always 0 before Linux 6.7.
 */
uint64_t event_filter_count_skipped(const struct event_filter *self);
/* Samples one in `period` of those occurrences; or with 0, thins storms to `frequency`. */
void event_filter_set_rate(struct event_filter *self, uint64_t period, uint32_t frequency);
