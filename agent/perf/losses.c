#include "agent/perf/losses.h"

#include "agent/perf/event_attr.h"
#include "common/clock.h"

#define LEAST_MULTIPLEXING 0.02

void losses_take_record(struct perf_sampler *perf, size_t place, const struct perf_record *record,
                        int64_t time)
{
    struct ring_state *ring = &perf->ring_states[place];
    int64_t since = ring->throttled_since;

    if (record->type == PERF_RECORD_LOST) {
        ring->losses_in_records += record->lost;
        perf->has_lost_records = true;
        return;
    }
    ring->throttled_since = record->type == PERF_RECORD_THROTTLE ? time : 0;
    if (record->type == PERF_RECORD_UNTHROTTLE && since && time > since)
        batcher_lose(perf->setting.batcher, VIRTPROF__CAUSE__CAUSE_THROTTLED,
                     (uint64_t)((double)(time - since) / SECOND *
                                (double)sampler_plan_rate(perf->setting.plan)));
}

void losses_take_malformed(struct perf_sampler *perf, const struct perf_record *record)
{
    if (record->lost)
        batcher_lose(perf->setting.batcher, VIRTPROF__CAUSE__CAUSE_OTHER, record->lost);
    perf->has_lost_records = true;
}

void losses_keep_of_event(struct perf_sampler *perf, const struct open_event *event)
{
    struct event_reading reading = event_read(event->fd);

    perf->ring_states[event->place].losses_of_closed_events += reading.lost;
    if (event->is_hardware) {
        perf->closed_times.enabled += reading.enabled;
        perf->closed_times.running += reading.running;
    }
}

/*
 * A ring's own count has records of every kind, and comes only with its next record. The events'
 * counts, where the kernel has them, are of samples; but a timer's also has the ticks that it was
 * too late for. So the smaller counts, and what a full ring has not told was lost since its last.
 */
static double losses_of_ring(const struct perf_sampler *perf, size_t place, uint64_t of_events,
                             int64_t time)
{
    const struct ring_state *ring = &perf->ring_states[place];
    uint64_t told = MIN(ring->losses_in_records, of_events);
    int64_t last_full = ring_set_last_full(perf->rings, place);
    double silent = (double)MAX(time - ring->last_record, 0);
    double rate = (double)sampler_plan_rate(perf->setting.plan) / SECOND;

    if (!(perf->attr.read_format & FORMAT_LOST))
        return (double)ring->losses_in_records;
    if (last_full <= ring->last_record)
        return (double)told;

    double by_then = MIN(1, silent / (double)(last_full - ring->last_record));
    double untold = (double)(of_events - told) * by_then;

    return (double)told +
           (rate && !perf->setting.waits && !perf->others ? MIN(untold, rate * silent) : untold);
}

void losses_count(struct perf_sampler *perf, int64_t time)
{
    AUTO_FREE uint64_t *of_events = allocate(perf->cpus->count, sizeof(*of_events));
    double total = 0;

    ARRAY_EACH (event, &perf->events)
        of_events[event->place] += event_read(event->fd).lost;
    for (size_t place = 0; place < perf->cpus->count; place++)
        total += losses_of_ring(
            perf, place, of_events[place] + perf->ring_states[place].losses_of_closed_events, time);

    uint64_t kept = (uint64_t)(total * perf->setting.plan->samples_kept + 0.5);

    if (kept > perf->losses_told)
        batcher_lose(perf->setting.batcher, VIRTPROF__CAUSE__CAUSE_RING_FULL,
                     kept - perf->losses_told);
    perf->losses_told = MAX(perf->losses_told, kept);
}

/* A thread's event for one CPU is enabled also while the thread runs on the others. */
void losses_count_multiplexed(struct perf_sampler *perf)
{
    struct event_reading sum = perf->closed_times, before = perf->times_counted;

    ARRAY_EACH (event, &perf->events) {
        if (!event->is_hardware)
            continue;

        struct event_reading reading = event_read(event->fd);

        sum.enabled += reading.enabled;
        sum.running += reading.running;
    }
    if (!sum.running)
        return; /* what its time is worth in samples shows once it has run */
    perf->times_counted = sum;

    double copies = perf->attr.inherit ? (double)perf->cpus->count : 1;
    double enabled = (double)(sum.enabled - before.enabled) / copies;
    double running = (double)(sum.running - before.running);

    if (enabled > running * (1 + LEAST_MULTIPLEXING))
        batcher_lose(
            perf->setting.batcher, VIRTPROF__CAUSE__CAUSE_MULTIPLEXED,
            (uint64_t)((enabled - running) * (double)perf->hardware_samples / (double)sum.running));
}
