/* The CPU time that a batch says the kernel counted for each process. */
#pragma once

#include "common/text.h"
#include "report/profile/overlap.h"

/* The part of a process's ProcessTime that counts. Times are nanoseconds. */
struct counted_time {
    double all, system, sampled, ended_threads;
};

/* The profile's number for it. */
uint32_t cpu_time_process(struct profile *profile, uint32_t guest,
                          const Virtprof__ProcessTime *time);
struct counted_time cpu_time_count(struct profile *profile, const struct batch_header *header,
                                   const Virtprof__Batch *batch, const Virtprof__ProcessTime *time);
/* The share of the CPU time of a batch with CpuTimes that its lost samples stand for. */
double cpu_time_lost_share(const Virtprof__Batch *batch);

static inline bool sampling_is_ptrace(const struct profile_sampling *sampling)
{
    return text_equal(sampling->sampler, "ptrace");
}
