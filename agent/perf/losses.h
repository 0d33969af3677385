/* Samples that the kernel did not deliver: a ring was full, or the event was throttled or waited.
 */
#pragma once

#include "agent/perf/perf_sampler.h"

/* Takes a record of a loss, or of throttling, from the ring at `place`. */
void losses_take_record(struct perf_sampler *perf, size_t place, const struct perf_record *record,
                        int64_t time);
void losses_take_malformed(struct perf_sampler *perf, const struct perf_record *record);
/* Tells the batcher of those up to `time`, each once. All records up to then must be taken. */
void losses_count(struct perf_sampler *perf, int64_t time);
/* Before it is closed. */
void losses_keep_of_event(struct perf_sampler *perf, const struct open_event *event);
/* Estimates what the plan's events missed while other users of the PMU had its counters. */
void losses_count_multiplexed(struct perf_sampler *perf);
