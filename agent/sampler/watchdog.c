#include "agent/sampler/watchdog.h"

#include "common/clock.h"

#define SAMPLES_MISSED 30
#define SHORTEST_TIMEOUT (200 * MILLISECOND)

static int64_t cpu_time_of(const struct process_table *targets, bool is_user_only)
{
    int64_t sum = 0;

    MAP_EACH (entry, &targets->processes)
        sum += task_cpu_time((pid_t)entry->key, is_user_only);
    return sum;
}

bool watchdog_has_expired(struct watchdog *watchdog, const struct sampler_plan *plan,
                          bool is_user_only, const struct process_table *targets,
                          uint64_t sample_count)
{
    if (plan->kind != SAMPLER_HARDWARE || !plan->weighs_time || plan->event.attr.exclude_user ||
        targets->selection->tids.count || sample_count != watchdog->sample_count) {
        *watchdog = (struct watchdog){.sample_count = sample_count};
        return false;
    }

    int64_t cpu_time = cpu_time_of(targets, is_user_only);

    /* The sum falls when a target exits. */
    if (!watchdog->has_begun || cpu_time < watchdog->cpu_time)
        watchdog->cpu_time = cpu_time;
    watchdog->has_begun = true;
    return cpu_time - watchdog->cpu_time >
           MAX(SAMPLES_MISSED * (int64_t)plan->weight, SHORTEST_TIMEOUT);
}
