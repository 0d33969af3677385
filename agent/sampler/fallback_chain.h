/* From what the user asked for and what the machine can do, to the ways of sampling to try. */
#pragma once

#include "agent/sampler/sampling_options.h"
#include "probe/assessment.h"
#include "probe/event/event.h"
#include "proto/virtprof.pb-c.h"

struct sampler_plan {
    enum sampler_kind kind;
    const char *name; /* the kind's, or "software" for an event that is neither clock nor PMU */
    char reason[512];
    struct event event; /* the main one. For a tracepoint, its attributes select a dummy. */
    event_list events;  /* the request's */

    /* One of these two says when to sample. */
    uint64_t period; /* in the event's own unit */
    uint32_t frequency;

    /* For tracepoints, and the events after the first: the period, or if that is 0, the frequency.
     */
    uint64_t others_period;
    uint32_t others_frequency;

    bool weighs_time;
    double samples_kept; /* the share of a timer's ticks that count; see OUT_OF_STEP */
    uint64_t weight; /* of a sample, unless the kernel is varying the period to keep a frequency */
};

/* The best plan first. Whenever one fails, at the start or later, the next is tried. */
struct fallback_chain {
    struct sampler_plan plans[SAMPLER_NONE];
    size_t count, current;
};

struct plan_request {
    struct sampling_options options;
    event_list events; /* as sampler_plan_check() gives them; must outlive the plans */
    uint32_t default_frequency;
    uint32_t highest_frequency; /* that the kernel allows */
    bool is_continuous;
    bool has_domains;    /* among the targets, now or soon */
    double max_overhead; /* in percent, or 0 */
    double slowdown;     /* 1, or what the period is multiplied by to keep to a limit on overhead */
};

/*
 * Refuses options that contradict each other or name no event, and tries nothing. Lists the events
 * that they name, the main one first. The caller releases that list, also after a failure.
 */
bool sampler_plan_check(const struct sampling_options *options, event_list *events,
                        struct error *error);
bool fallback_chain_plan(const struct plan_request *request, const struct assessment *machine,
                         struct fallback_chain *chain, struct error *error);

const struct sampler_plan *fallback_chain_current(const struct fallback_chain *chain);
bool fallback_chain_has_next(const struct fallback_chain *chain);
/* Moves to the next plan, whose reason is that this one `failed`. */
void fallback_chain_advance(struct fallback_chain *chain, const char *failed);

/* It points into the plan. */
Virtprof__Sampling sampler_plan_describe(const struct sampler_plan *plan);
void sampler_plan_set_rate(struct sampler_plan *plan, const struct plan_request *request,
                           const struct assessment *machine);
bool sampler_plan_has_tracepoints(const struct sampler_plan *plan);
/* Whether there is more to sample than one perf event can. */
bool sampler_plan_has_others(const struct sampler_plan *plan);
/* About how many samples a second a busy CPU will give; 0 if there is no telling. */
uint64_t sampler_plan_rate(const struct sampler_plan *plan);
