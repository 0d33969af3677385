#include "agent/uplink/record_request.h"

#include "common/clock.h"
#include "probe/assessment.h"
#include "proto/net/wire.h"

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

/* Where an order has each kind of matcher. */
#define LIST(field)                                                            \
    {                                                                          \
        offsetof(Virtprof__Order, n_##field), offsetof(Virtprof__Order, field) \
    }

static const struct {
    size_t count, texts;
} lists[MATCHER_KINDS] = {
    [MATCH_NAME] = LIST(names),     [MATCH_UNIT] = LIST(units),
    [MATCH_CGROUP] = LIST(cgroups), [MATCH_CONTAINER] = LIST(containers),
    [MATCH_POD] = LIST(pods),       [MATCH_USER] = LIST(users),
    [MATCH_DOMAIN] = LIST(domains),
};

static size_t *count_in(const Virtprof__Order *order, enum matcher_kind kind)
{
    return (size_t *)((const char *)order + lists[kind].count);
}

static char ***texts_in(const Virtprof__Order *order, enum matcher_kind kind)
{
    return (char ***)((const char *)order + lists[kind].texts);
}

static bool check_ids(const uint32_t *ids, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!ids[i] || ids[i] > INT32_MAX)
            return error_set(error, "%u is not a PID", ids[i]);
    return true;
}

static bool read_targets(const Virtprof__Order *order, struct selection *targets,
                         struct error *error)
{
    size_t count = order->n_pids + order->n_tids;

    for (enum matcher_kind kind = 0; kind < MATCHER_KINDS; kind++)
        count += *count_in(order, kind);
    if (count > TARGET_LIMIT)
        return error_set(error, "a host may name at most %d targets", TARGET_LIMIT);
    if (!check_ids(order->pids, order->n_pids, error) ||
        !check_ids(order->tids, order->n_tids, error))
        return false;
    for (size_t i = 0; i < order->n_pids; i++)
        ARRAY_PUSH(&targets->pids, (pid_t)order->pids[i]);
    for (size_t i = 0; i < order->n_tids; i++)
        selection_add_thread(targets, (pid_t)order->tids[i]);
    for (enum matcher_kind kind = 0; kind < MATCHER_KINDS; kind++)
        for (size_t i = 0; i < *count_in(order, kind); i++)
            ARRAY_PUSH(&targets->matchers, matcher_of(kind, (*texts_in(order, kind))[i]));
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
        .exits = order->exits,
        .gives_addresses = order->with_addresses,
    };
    options->duration = (int64_t)order->duration_ns;
    options->interval = SECOND;
    options->default_frequency = RECORD_FREQUENCY;
    return check_sampling(order, error) && read_targets(order, &options->targets, error);
}

void record_request_release(struct agent_options *options)
{
    selection_release(&options->targets);
}

Virtprof__Order *record_request_make(const struct agent_options *options)
{
    const struct selection *targets = &options->targets;
    Virtprof__Order order = VIRTPROF__ORDER__INIT;
    AUTO_FREE char **texts = allocate(MATCHER_KINDS * targets->matchers.count, sizeof(*texts));

    for (enum matcher_kind kind = 0; kind < MATCHER_KINDS; kind++)
        *texts_in(&order, kind) = texts + kind * targets->matchers.count;
    ARRAY_EACH (matcher, &targets->matchers)
        (*texts_in(&order, matcher->kind))[(*count_in(&order, matcher->kind))++] =
            (char *)matcher->text;
    order.pids = (uint32_t *)targets->pids.items;
    order.n_pids = targets->pids.count;
    order.tids = (uint32_t *)targets->tids.items;
    order.n_tids = targets->tids.count;
    order.all = targets->all;

    order.sampler = (char *)(options->sampling.sampler ?: "");
    order.event = (char *)(options->sampling.event ?: "");
    order.frequency = options->sampling.frequency;
    order.period = options->sampling.period;
    order.off_cpu = options->sampling.off_cpu;
    order.exits = options->sampling.exits;
    order.duration_ns = options->duration;
    return message_copy(&order.base);
}
