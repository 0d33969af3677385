#include "agent/uplink/record_request.h"

#include "common/clock.h"
#include "probe/assessment.h"

#include <string.h>

#define FREQUENCY_LIMIT 10000
#define TARGET_LIMIT 4096

static bool check_sampling(const Virtprof__Order *order, struct error *error)
{
    if (order->frequency > FREQUENCY_LIMIT)
        return error_set(error, "a host may ask for at most %d samples a second", FREQUENCY_LIMIT);
    if (order->period > LONGEST_PERIOD || order->duration_ns > (uint64_t)(366 * DAY))
        return error_set(error, "the period or the duration is too long");
    if (*order->sampler && sampler_named(order->sampler) == SAMPLER_NONE)
        return error_set(error, "this agent has no sampler named '%s'", order->sampler);
    /* Parts of an event's name become parts of a path under /sys. */
    if (strstr(order->event, ".."))
        return error_set(error, "'%s' is not the name of an event", order->event);
    return true;
}

static bool read_targets(const Virtprof__Order *order, struct selection *targets,
                         struct error *error)
{
    if (order->n_pids + order->n_names + order->n_units + order->n_cgroups > TARGET_LIMIT)
        return error_set(error, "a host may name at most %d targets", TARGET_LIMIT);
    for (size_t i = 0; i < order->n_pids; i++) {
        if (!order->pids[i] || order->pids[i] > INT32_MAX)
            return error_set(error, "%u is not a PID", order->pids[i]);
        ARRAY_PUSH(&targets->pids, (pid_t)order->pids[i]);
    }
    for (size_t i = 0; i < order->n_names; i++)
        ARRAY_PUSH(&targets->names, order->names[i]);
    for (size_t i = 0; i < order->n_units; i++)
        ARRAY_PUSH(&targets->units, order->units[i]);
    for (size_t i = 0; i < order->n_cgroups; i++)
        selection_add_cgroup(targets, order->cgroups[i]);
    targets->all = order->all;
    return !selection_is_empty(targets) || error_set(error, "no target was given");
}

bool record_request_parse(const Virtprof__Order *order, struct agent_options *options,
                          struct error *error)
{
    options->sampling = (struct sampling_options){
        .sampler = *order->sampler ? order->sampler : NULL,
        .event = *order->event ? order->event : NULL,
        .frequency = order->frequency,
        .period = order->period,
        .off_cpu = order->off_cpu,
    };
    options->duration = (int64_t)order->duration_ns;
    options->interval = SECOND;
    options->default_frequency = RECORD_FREQUENCY;
    return check_sampling(order, error) && read_targets(order, &options->targets, error);
}

void record_request_release(struct agent_options *options)
{
    struct selection *targets = &options->targets;

    ARRAY_EACH (group, &targets->cgroups)
        cgroup_release(group);
    ARRAY_RELEASE(&targets->cgroups);
    ARRAY_RELEASE(&targets->pids);
    ARRAY_RELEASE(&targets->names);
    ARRAY_RELEASE(&targets->units);
}
