#include "report/profile/cpu_time.h"

#include "common/clock.h"

/* A timer takes no samples while its vCPU stands still, though the kernel may count that time. */
static double share_that_may_be_stolen(const struct profile_sampling *sampling,
                                       const Virtprof__GuestClocks *clocks)
{
    double busy = 0, steal = 0;

    if (!clocks || sampling->sees_stolen || sampling_is_ptrace(sampling))
        return 0;
    for (size_t cpu = 0; cpu < MIN(clocks->n_busy_ns, clocks->n_steal_ns); cpu++) {
        busy += (double)clocks->busy_ns[cpu];
        steal += (double)clocks->steal_ns[cpu];
    }
    return steal ? steal / (busy + steal) : 0;
}

uint32_t cpu_time_process(struct profile *profile, uint32_t guest,
                          const Virtprof__ProcessTime *time)
{
    AUTO_FREE char *name =
        duplicate(time->name.data ?: (uint8_t *)"", MIN(time->name.len, STRING_SIZE_LIMIT));

    return profile_add_process(
        profile, (struct profile_process){guest, time->pid, time->process_start,
                                          time->pid || time->process_start ? name : "[others]", 0});
}

/* In thinned batches, the sampled time already has what may have been stolen. */
struct counted_time cpu_time_count(struct profile *profile, const struct batch_header *header,
                                   const Virtprof__Batch *batch, const Virtprof__ProcessTime *time)
{
    struct profile_span span =
        profile_fit_span(profile, header->guest, header->start, header->start + header->duration);
    double part = (double)MAX(span.end - span.start, 1) / (double)MAX(header->duration, 1) *
                  overlap_share_of_cpu_time(profile, header, time);
    double all = ((double)time->user_us + (double)time->system_us) * MICROSECOND * part;
    double stolen = share_that_may_be_stolen(&profile->samplings.items[header->sampling],
                                             header->is_thinned ? NULL : batch->guest_clocks);

    return (struct counted_time){all, (double)time->system_us * MICROSECOND * part,
                                 (double)time->sampled_us * MICROSECOND * part + all * stolen,
                                 time->ended_threads * part};
}

/* What a full backlog dropped is whole batches, with their CPU times. */
double cpu_time_lost_share(const Virtprof__Batch *batch)
{
    double lost = 0, all = 0;

    for (size_t i = 0; i < batch->n_losses; i++)
        if (batch->losses[i]->cause != VIRTPROF__CAUSE__CAUSE_BACKLOG_FULL)
            lost += (double)batch->losses[i]->count * (double)batch->sampling->period;
    for (size_t i = 0; lost && i < batch->cpu_times->n_processes; i++) {
        const Virtprof__ProcessTime *time = batch->cpu_times->processes[i];

        all += ((double)time->user_us + (double)time->system_us) * MICROSECOND;
    }
    return all ? lost / all : 0;
}
