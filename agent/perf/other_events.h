/*
 * The events of a run that its main perf event does not sample: all after the first, and a first
 * that is a tracepoint. Each is known by its place in the plan's list.
 */
#pragma once

#include "agent/perf/perf_record.h"
#include "agent/sampler/sampler.h"

struct other_events;

/* `main` is what the main event was granted. `setting` must outlive the result. */
struct other_events *other_events_new(const struct sampler_setting *setting,
                                      const struct perf_event_attr *main, struct error *error);
void other_events_free(struct other_events *others);

/* At the rate of `plan`. False if the event is not one of these, or that CPU lacks it. */
bool other_events_attr(const struct other_events *others, const struct sampler_plan *plan,
                       size_t index, int cpu, struct perf_event_attr *attr);

/* For an event that writes its own samples, which then tell only its id. */
void other_events_note_opened(struct other_events *others, int event, size_t index);
void other_events_note_closing(struct other_events *others, int event);
/* Once the samples of the events that were closed have been drained. */
void other_events_forget_closed(struct other_events *others);

/* Whether a sample is of one of these. `others` may be NULL. */
bool other_events_identify(const struct other_events *others, const struct perf_record *record,
                           size_t *index);
/* `sample` has its CPU, time and thread. The last is NULL if it is no target's. */
void other_events_add_sample(struct other_events *others, size_t index,
                             const struct perf_record *record, struct sample sample);
