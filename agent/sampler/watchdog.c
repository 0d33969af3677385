#include "agent/sampler/watchdog.h"

#include "common/clock.h"

#define SAMPLES_MISSED 30
#define SHORTEST_SILENCE (200 * MILLISECOND)

static int64_t cpu_time_of(const struct process_table *targets, bool is_user_only)
{
    int64_t sum = 0;

    MAP_EACH (entry, &targets->processes)
        sum += task_cpu_time((pid_t)entry->key, is_user_only);
    return sum;
}

bool silence_is_failure(struct silence *silence, const struct plan *plan, bool is_user_only,
                        const struct process_table *targets, uint64_t sample_count)
{
    if (plan->kind != SAMPLER_HARDWARE || !plan->weighs_time || plan->event.attr.exclude_user ||
        sample_count != silence->sample_count) {
        *silence = (struct silence){.sample_count = sample_count};
        return false;
    }

    int64_t cpu_time = cpu_time_of(targets, is_user_only);

    /* The sum falls when a target exits. */
    if (!silence->has_begun || cpu_time < silence->cpu_time)
        silence->cpu_time = cpu_time;
    silence->has_begun = true;
    return cpu_time - silence->cpu_time >
           MAX(SAMPLES_MISSED * (int64_t)plan->weight, SHORTEST_SILENCE);
}
