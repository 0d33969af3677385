#include "report/analysis/overview.h"

#include "common/intern.h"
#include "report/analysis/empty_reason.h"
#include "report/profile/unsampled.h"

#include <string.h>

const struct loss_name loss_names[LOSS_CAUSES] = {
    [LOSS_OTHER] = {"other", "to damage or other causes"},
    [LOSS_RING_FULL] = {"ring_full", "because the agent fell behind the kernel"},
    [LOSS_THROTTLED] = {"throttled", "because the kernel throttled the rate"},
    [LOSS_BACKLOG_FULL] = {"backlog_full", "because the collector was away too long"},
    [LOSS_WORKER_FAILED] = {"worker_failed", "because the agent's worker crashed or hung"},
    [LOSS_MULTIPLEXED] = {"multiplexed", "because another program had the PMU's counters"},
};

const char *const steal_source_names[STEAL_SOURCES + 1] = {"ticks", "steal_clock", "host"};

static int by_name(const void *one, const void *other)
{
    const struct overview_guest *a = one, *b = other;

    return strcmp(a->described->name, b->described->name);
}

/* Those that the filter wants, also if they were silent in the time asked for. */
static void list_guests(struct overview *overview, struct profile *profile)
{
    AUTO(map) struct map latest = {0};

    ARRAY_EACH (guest, &profile->guests)
        if (!guest->rejection &&
            (*guest->architecture || !map_get(&latest, (uintptr_t)guest->name)))
            map_put(&latest, (uintptr_t)guest->name, guest);
    MAP_EACH (entry, &latest)
        ARRAY_PUSH(&overview->guests, (struct overview_guest){.described = entry->value});
    ARRAY_SORT(&overview->guests, by_name);
    ARRAY_EACH (guest, &overview->guests)
        map_put(&overview->guests_by_name, (uintptr_t)guest->described->name, guest);
}

struct overview_guest *overview_guest(const struct overview *overview, const char *name)
{
    return map_get(&overview->guests_by_name, (uintptr_t)name);
}

static void measure_guests(struct overview *overview, const struct profile *profile)
{
    ARRAY_EACH (span, &profile->coverage) {
        struct overview_guest *guest = overview_guest(overview, span->guest_name);

        guest->spans = guest->spans ?: span;
        guest->span_count++;
        guest->covered += span->end - span->start;
    }
    ARRAY_EACH (guest, &overview->guests) {
        size_t count;
        const struct clock_reading *readings =
            profile_readings(profile, guest->described->name, &count);

        guest->clocks = readings_sum(readings, count, 0, INT64_MAX);
        guest->clocks.by[STEAL_SOURCE_TICKS] = (struct steal_time){0};
    }
}

static const char *agreed(const char *so_far, const char *next)
{
    return !so_far || so_far == next ? next : "mixed";
}

static int by_method(const void *one, const void *other)
{
    const struct profile_sampling *a = ((const struct overview_method *)one)->sampling;
    const struct profile_sampling *b = ((const struct overview_method *)other)->sampling;
    int order = strcmp(a->sampler, b->sampler) ?: strcmp(a->event, b->event);

    return order ?: strcmp(a->reason, b->reason);
}

static void list_methods(struct overview *overview, struct profile *profile)
{
    AUTO(intern) struct intern seen = {0};

    ARRAY_EACH (sampling, &profile->samplings) {
        if (sampling->is_left_out || (!sampling->has_coverage && !sampling->sample_count))
            continue;

        const char *key[] = {sampling->sampler, sampling->event, sampling->reason};
        uint32_t number = intern_add(&seen, key, sizeof(key), NULL);

        if (number >= overview->methods.count)
            ARRAY_PUSH(&overview->methods, (struct overview_method){sampling, UINT64_MAX, 0});

        struct overview_method *method = &overview->methods.items[number];

        method->shortest_period = MIN(method->shortest_period, sampling->period);
        method->longest_period = MAX(method->longest_period, sampling->period);
        overview->sampler = agreed(overview->sampler, sampling->sampler);
        overview->event = agreed(overview->event, sampling->event);
        overview->has_imports |= sampling->is_imported;
        overview->user_only |= sampling->user_only;
    }
    overview->sampler = overview->sampler ?: "";
    overview->event = overview->event ?: "";
    ARRAY_SORT(&overview->methods, by_method);
}

bool sample_sees_stolen(const struct profile *profile, const struct profile_sample *sample)
{
    return sample->kind <= SAMPLE_STOLEN && !sample_is_unsampled(profile, sample) &&
           profile->samplings.items[sample->sampling].sees_stolen;
}

bool sample_in_steal_share(const struct profile *profile, const struct profile_sample *sample)
{
    return sample_sees_stolen(profile, sample) &&
           !profile->samplings.items[sample->sampling].counts_events;
}

static void measure_samples(struct overview *overview, const struct view *view)
{
    struct profile *profile = view->profile;
    uint64_t cut = 0, guessed = 0;

    ARRAY_EACH (sample, &profile->samples) {
        struct overview_guest *guest =
            overview_guest(overview, profile_guest_of(profile, sample)->name);
        struct steal_time *ticks = &guest->clocks.by[STEAL_SOURCE_TICKS];

        if (view_side(view, sample) < SIDES) {
            guest->sample_count += sample->count;
            overview->sample_count += sample->count;
            cut += profile->stacks.items[sample->stack].is_truncated ? sample->count : 0;
            guessed += profile->stacks.items[sample->stack].has_guess ? sample->count : 0;
        }
        overview->has_stolen_column |= sample_sees_stolen(profile, sample);
        if (sample_in_steal_share(profile, sample))
            *(sample->kind == SAMPLE_USED ? &ticks->ran : &ticks->lost) += sample->weight;
    }
    overview->truncated_share = cut ? (double)cut / (double)MAX(overview->sample_count, cut) : 0;
    overview->guessed_share = (double)guessed / (double)MAX(overview->sample_count, 1);
}

double overview_stolen_share(const struct overview_guest *guest)
{
    enum steal_source source = clocks_inside_steal_source(&guest->clocks);

    return source < STEAL_SOURCES ? steal_time_share(guest->clocks.by[source]) : SHARE_UNKNOWN;
}

static void measure_steal(struct overview *overview)
{
    struct steal_time best = {0};

    ARRAY_EACH (guest, &overview->guests) {
        enum steal_source source = clocks_inside_steal_source(&guest->clocks);

        clocks_add(&overview->clocks, &guest->clocks, 1);
        if (source == STEAL_SOURCES)
            continue;
        best.ran += guest->clocks.by[source].ran;
        best.lost += guest->clocks.by[source].lost;
        overview->steal_source = MAX(overview->steal_source, source);
    }
    overview->stolen_share = steal_time_share(best);
    if (overview->stolen_share < 0)
        overview->steal_source = STEAL_SOURCES;
}

struct overview overview_of(const struct view *view)
{
    struct profile *profile = view->profile;
    struct overview overview = {0};

    list_guests(&overview, profile);
    measure_guests(&overview, profile);
    list_methods(&overview, profile);
    measure_samples(&overview, view);
    measure_steal(&overview);
    overview.findings = findings_in_profile(profile, &overview.finding_count);
    for (size_t i = 0; i < overview.finding_count; i++)
        overview_guest(&overview, overview.findings[i].guest_name)->finding = &overview.findings[i];
    TABLE_EACH (count, profile->losses)
        overview.lost += *count;
    if (!overview.sample_count && (view_is_off_cpu(view) || !profile->unsampled_time))
        overview.why_empty = empty_reason_explain(view);
    return overview;
}

void overview_release(struct overview *overview)
{
    ARRAY_RELEASE(&overview->guests);
    map_release(&overview->guests_by_name);
    ARRAY_RELEASE(&overview->methods);
    free(TAKE(overview->findings));
    free(TAKE(overview->why_empty));
}
