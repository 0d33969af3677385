#include "report/overview.h"

#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "report/emptiness.h"

#include <string.h>

const struct loss_name loss_names[LOSS_CAUSES] = {
    [LOSS_OTHER] = {"other", "to damage or other causes"},
    [LOSS_RING_FULL] = {"ring_full", "because the agent fell behind the kernel"},
    [LOSS_THROTTLED] = {"throttled", "because the kernel throttled the rate"},
    [LOSS_BACKLOG_FULL] = {"backlog_full", "because the collector was away too long"},
};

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
        if (!guest->rejection)
            map_put(&latest, (uintptr_t)guest->name, guest);
    MAP_EACH (entry, &latest)
        ARRAY_PUSH(&overview->guests, (struct overview_guest){.described = entry->value});
    ARRAY_SORT(&overview->guests, by_name);
}

static void measure_guests(struct overview *overview, const struct view *view)
{
    struct profile *profile = view->profile;
    AUTO_FREE uint64_t *counts = allocate(profile->guests.count, sizeof(*counts));
    AUTO(map) struct map named = {0};

    ARRAY_EACH (guest, &overview->guests)
        map_put(&named, (uintptr_t)guest->described->name, guest);
    ARRAY_EACH (span, &profile->coverage) {
        struct overview_guest *guest = map_get(&named, (uintptr_t)span->guest_name);

        guest->spans = guest->spans ?: span;
        guest->span_count++;
        guest->covered += span->end - span->start;
    }
    ARRAY_EACH (sample, &profile->samples)
        if (view_side(view, sample) < SIDES)
            counts[profile->processes.items[profile->threads.items[sample->thread].process]
                       .guest] += sample->count;
    for (size_t i = 0; i < profile->guests.count; i++) {
        struct overview_guest *guest = map_get(&named, (uintptr_t)profile->guests.items[i].name);

        if (guest)
            guest->sample_count += counts[i];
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

    return strcmp(a->sampler, b->sampler) ?: strcmp(a->event, b->event) ?: strcmp(a->reason, b->reason);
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
        overview->user_only |= sampling->user_only;
    }
    overview->sampler = overview->sampler ?: "";
    overview->event = overview->event ?: "";
    ARRAY_SORT(&overview->methods, by_method);
}

static void measure_samples(struct overview *overview, const struct view *view)
{
    struct profile *profile = view->profile;
    uint64_t cut = 0, stolen = 0, watched = 0;

    ARRAY_EACH (sample, &profile->samples) {
        const struct profile_sampling *sampling = &profile->samplings.items[sample->sampling];

        if (view_side(view, sample) < SIDES) {
            overview->sample_count += sample->count;
            cut += profile->stacks.items[sample->stack].is_cut ? sample->count : 0;
        }
        if (sample->kind <= SAMPLE_STOLEN && sampling->sees_stolen && !sampling->counts_events) {
            watched += sample->weight;
            stolen += sample->kind == SAMPLE_STOLEN ? sample->weight : 0;
        }
    }
    overview->cut_share = cut ? (double)cut / (double)MAX(overview->sample_count, cut) : 0;
    overview->stolen_share = watched ? (double)stolen / (double)watched : SHARE_UNKNOWN;
}

struct overview overview_of(const struct view *view)
{
    struct profile *profile = view->profile;
    struct overview overview = {0};

    list_guests(&overview, profile);
    measure_guests(&overview, view);
    list_methods(&overview, profile);
    measure_samples(&overview, view);
    TABLE_EACH (count, profile->losses)
        overview.lost += *count;
    if (!overview.sample_count)
        overview.why_empty = explain_emptiness(view);
    return overview;
}

void overview_release(struct overview *overview)
{
    ARRAY_RELEASE(&overview->guests);
    ARRAY_RELEASE(&overview->methods);
    free(TAKE(overview->why_empty));
}
