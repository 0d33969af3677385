#include "report/profile/batch_clocks.h"

#define NEIGHBOUR_CPU_LIMIT 4096

struct ticks ticks_in(const Virtprof__Batch *batch)
{
    struct ticks ticks = {0};

    for (size_t i = 0; i < batch->n_tracks; i++) {
        const Virtprof__Track *track = batch->tracks[i];
        uint64_t weight = track->n_weights ? 0 : track->n_stacks * batch->sampling->period;

        for (size_t at = 0; at < track->n_weights; at++)
            weight += track->weights[at];
        if (track->kind == VIRTPROF__KIND__KIND_USED)
            ticks.used += weight;
        if (track->kind == VIRTPROF__KIND__KIND_STOLEN) {
            ticks.stolen += weight;
            for (size_t at = 0; at < track->n_stacks; at++)
                ticks.stolen_samples += track_count(track, at);
        }
    }
    return ticks;
}

static void take_guest_clocks(struct clocks *clocks, const Virtprof__GuestClocks *sent,
                              double share)
{
    struct clocks all = {0};

    for (size_t cpu = 0; cpu < MIN(sent->n_busy_ns, sent->n_steal_ns); cpu++) {
        all.by[STEAL_SOURCE_GUEST_CLOCK].ran += sent->busy_ns[cpu];
        all.by[STEAL_SOURCE_GUEST_CLOCK].lost += sent->steal_ns[cpu];
    }
    clocks_add(clocks, &all, share);
    clocks->knows_waiting = sent->knows_waiting;
    clocks->waiting = sent->knows_waiting ? sent->waiting_ns : 0;
    clocks->throttled = sent->throttled_ns;
}

static void take_host_clocks(struct clock_reading *reading,
                             struct neighbour neighbours[NEIGHBOUR_LIMIT],
                             const Virtprof__HostClocks *sent)
{
    /* A throttled thread stays on its run queue, so the delay normally includes the quota. */
    reading->clocks.by[STEAL_SOURCE_HOST] =
        (struct steal_time){sent->run_ns, MAX(sent->delay_ns, sent->throttled_ns)};
    reading->clocks.over_quota = sent->throttled_ns;
    reading->neighbours = neighbours;
    reading->neighbour_count = MIN(sent->n_neighbours, NEIGHBOUR_LIMIT);
    for (size_t i = 0; i < reading->neighbour_count; i++) {
        const Virtprof__Neighbour *neighbour = sent->neighbours[i];

        neighbours[i] =
            (struct neighbour){neighbour->name, neighbour->is_domain, neighbour->run_ns,
                               neighbour->cpus, MIN(neighbour->n_cpus, NEIGHBOUR_CPU_LIMIT)};
    }
}

void batch_clocks_load(struct profile *profile, const Virtprof__Batch *batch, struct ticks ticks,
                       struct batch_header *header)
{
    struct neighbour neighbours[NEIGHBOUR_LIMIT];
    struct clock_reading reading = {.start = header->start,
                                    .end = header->start + header->duration};
    size_t place = profile->readings.count;

    if ((batch->sampling->sees_stolen || ticks.stolen) &&
        batch->sampling->unit == VIRTPROF__UNIT__UNIT_NANOSECONDS) {
        reading.clocks.by[STEAL_SOURCE_TICKS] = (struct steal_time){ticks.used, ticks.stolen};
        reading.clocks.stolen_samples = ticks.stolen_samples;
    }
    if (batch->guest_clocks && profile_wants_span(profile, reading.start, reading.end))
        take_guest_clocks(&reading.clocks, batch->guest_clocks,
                          overlap_share_of_clocks(profile, header));
    if (batch->host_clocks)
        take_host_clocks(&reading, neighbours, batch->host_clocks);
    profile_add_reading(profile, header->guest, reading);
    header->reading = place < profile->readings.count ? place : NO_READING;
}
