/* What the per-CPU and per-thread samplers share: rings, events, and what their records mean. */
#pragma once

#include "agent/clocks/steal_check.h"
#include "agent/perf/other_events.h"
#include "agent/perf/ring_set.h"
#include "agent/sampler/sampler.h"

#define DRAIN_INTERVAL (100 * MILLISECOND)
/* Of the timer that runs beside a PMU, to find steal time. */
#define SLOW_TIMER_PERIOD (SECOND / 97)

struct open_event {
    int fd;
    size_t place;
    bool is_planned; /* it is the plan's main event, and no helper of it */
    bool is_other;   /* as in other_events.h */
    bool is_hardware;
};

/* As read() gives it. An old kernel leaves out the last. */
struct event_reading {
    uint64_t count, enabled, running, lost;
};

struct ring_state {
    int64_t last_record;
    int64_t throttled_since; /* 0 while it is not */
    uint64_t losses_in_records, losses_of_closed_events;
};

struct perf_sampler {
    struct sampler sampler;
    struct sampler_setting setting;
    struct perf_event_attr attr;
    struct ring_set *rings;
    const cpu_list *cpus; /* of those; a `place` is an index here */
    int possible_cpus;
    ARRAY(struct open_event) events;
    struct duty_cycle *duty_cycle; /* or NULL */
    bool has_told_of_windows;
    struct other_events *others; /* or NULL */

    /* A thread can be under two events, its own and an inherited one. Only one may count. */
    bool may_see_double;
    /* Most samples take a quarter of the room or less. Set before the start. */
    bool fits_copies;

    int64_t drain_time;
    int64_t clock_offset; /* of our monotonic clock from the records', in a time namespace */
    uint64_t random_state;
    struct steal_check steal_check;

    /* For losses.c. */
    struct ring_state *ring_states; /* by place */
    bool has_lost_records;          /* since the process table was last loaded */
    uint64_t losses_told, hardware_samples;
    struct event_reading closed_times, times_counted;
};

/*
 * The sampler starts as all zeros, and is released also if this fails. `has_payload`: BPF programs
 * will write samples of their own, so every sample needs a place for their sections.
 */
bool perf_sampler_start(struct perf_sampler *perf, const struct sampler_operations *operations,
                        const struct sampler_setting *setting, bool has_payload,
                        struct error *error);
void perf_sampler_release(struct perf_sampler *perf);

/*
 * Takes an event on the CPU at `place`, which may have failed to open, and starts it, behind a BPF
 * program unless `filter` is -1. Returns its descriptor, or -1 and an errno.
 */
int perf_sampler_add_event(struct perf_sampler *perf, int opened, size_t place, int filter);
/* Marks the event that was added last as the main one, or as the other one at `index`. */
void perf_sampler_mark_event(struct perf_sampler *perf, size_t index, bool is_other);
/* Zeros if it cannot be read. */
struct event_reading event_read(int event);
/* The last event takes its place in the list. */
void perf_sampler_close_event(struct perf_sampler *perf, size_t index);

/* A record_taker for a struct perf_sampler. It does not use the rings. */
bool perf_sampler_take_record(void *context, size_t place, const struct perf_record *record);

/* These are operations of struct sampler_operations. */
void perf_sampler_drain(struct sampler *sampler, int64_t time);
void perf_sampler_set_unattended(struct sampler *sampler, bool is_unattended);
bool perf_sampler_tune(struct sampler *sampler);
bool perf_sampler_housekeep(struct sampler *sampler);
void perf_sampler_count_losses(struct sampler *sampler, int64_t end);
