/* What can only be settled once every sample is in. */
#include "report/profile/profile.h"

#include "common/clock.h"
#include "common/map.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/profile/gaps.h"
#include "report/profile/timestamp.h"
#include "report/profile/unmatched_filter.h"
#include "report/profile/unsampled.h"

#include <inttypes.h>
#include <string.h>

/* All the samplings whose weights can be added up. */
struct event_group {
    const struct profile_sampling *first;
    uint64_t sample_count, weight;
};

static const char *counted_event(const struct profile_sampling *sampling)
{
    return sampling->counts_events ? sampling->event : NULL;
}

static int by_preference(const void *one, const void *other)
{
    const struct event_group *a = one, *b = other;
    int order = COMPARE(!a->sample_count, !b->sample_count);

    order = order ?: COMPARE(a->first->counts_events, b->first->counts_events);
    order = order ?: COMPARE(a->first->is_secondary, b->first->is_secondary);
    order = order ?: COMPARE(b->weight, a->weight);
    return order ?: strcmp(a->first->event, b->first->event);
}

static void note_left_out(struct profile *profile)
{
    const struct profile_event *next = &profile->events.items[1];
    size_t more = profile->events.count - 2;
    AUTO_FREE char *rest = more ? text_format(", and those of %zu more", more) : text_copy("");
    AUTO_FREE char *text = text_format(
        "left out %" PRIu64
        " samples of %s%s, which cannot be added to %s; see them with --event %s",
        next->total.count, next->name, rest, profile->counted_event ?: "CPU time", next->name);

    profile_add_note(profile, "", 0, text);
}

static void choose_measure(struct profile *profile)
{
    AUTO_FREE struct event_group *measures = allocate(profile->samplings.count, sizeof(*measures));
    AUTO(map) struct map by_event = {0};
    size_t count = 0;

    ARRAY_EACH (sampling, &profile->samplings) {
        struct event_group *measure = map_get(&by_event, (uintptr_t)counted_event(sampling));

        if (!sampling->has_coverage && !sampling->sample_count)
            continue;
        if (!measure) {
            measure = &measures[count++];
            measure->first = sampling;
            map_put(&by_event, (uintptr_t)counted_event(sampling), measure);
        }
        measure->sample_count += sampling->sample_count;
    }
    if (!count)
        return;
    ARRAY_EACH (sample, &profile->samples) {
        const char *event = counted_event(&profile->samplings.items[sample->sampling]);
        struct event_group *measure = count > 1 ? map_get(&by_event, (uintptr_t)event) : measures;

        if (measure && sample->kind == SAMPLE_USED)
            measure->weight += sample->weight;
    }
    array_sort(measures, count, sizeof(*measures), by_preference);
    profile->counted_event = counted_event(measures[0].first);
    ARRAY_EACH (sampling, &profile->samplings)
        sampling->is_left_out = counted_event(sampling) != profile->counted_event;
    for (size_t i = 0; i < count && measures[i].sample_count; i++)
        ARRAY_PUSH(&profile->events,
                   (struct profile_event){measures[i].first->event,
                                          !measures[i].first->counts_events,
                                          {measures[i].weight, measures[i].sample_count}});
    if (profile->events.count > 1)
        note_left_out(profile);
}

/* The guests of some spans, as a set of their names. */
static struct map guests_in(const struct profile_span *spans, size_t count)
{
    struct map guests = {0};

    for (size_t i = 0; i < count; i++)
        map_put(&guests, (uintptr_t)spans[i].guest_name, (void *)spans[i].guest_name);
    return guests;
}

/* Keeps the spans of the guests that are not in that set. */
static size_t drop_guests(struct profile_span *spans, size_t count, const struct map *guests)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (!map_get(guests, (uintptr_t)spans[i].guest_name))
            spans[kept++] = spans[i];
    return kept;
}

/* As an agent on the host itself would have. */
static bool is_of_domain_in(struct profile *profile, const struct profile_sample *sample,
                            const struct map *guests)
{
    AUTO_FREE char *domain =
        label_set_find(profile->threads.items[sample->thread].labels, LABEL_DOMAIN);

    return domain && map_get(guests, (uintptr_t)profile_text(profile, domain));
}

/* A guest's time must count once. Its own agent sees more of it, unless the host's view is asked
 * for. */
static void choose_agent_or_host(struct profile *profile)
{
    __typeof__(profile->host_coverage) *of_host = &profile->host_coverage;
    size_t offered = of_host->count, kept = 0;
    bool prefers_host = profile->filter->domains.count || profile->filter->wants_exits;

    if (!offered)
        return;

    AUTO(map) struct map with_agent = guests_in(profile->coverage.items, profile->coverage.count);

    if (!prefers_host)
        of_host->count = drop_guests(of_host->items, offered, &with_agent);
    profile->left_out_host = of_host->count < offered;

    AUTO(map) struct map from_host = guests_in(of_host->items, of_host->count);

    profile->coverage.count =
        drop_guests(profile->coverage.items, profile->coverage.count, &from_host);
    ARRAY_EACH (sampling, &profile->samplings) {
        if (sampling->is_of_host ? !of_host->count : !profile->coverage.count) {
            sampling->has_coverage = false;
            sampling->sample_count = 0;
        }
    }
    ARRAY_EACH (span, of_host)
        ARRAY_PUSH(&profile->coverage, *span);
    ARRAY_EACH (sample, &profile->samples) {
        bool is_from_host = map_get(&from_host, (uintptr_t)profile_guest_of(profile, sample)->name);

        if (profile->samplings.items[sample->sampling].is_of_host
                ? is_from_host
                : !is_from_host && !(prefers_host && is_of_domain_in(profile, sample, &from_host)))
            profile->samples.items[kept++] = *sample;
    }
    profile->samples.count = kept;
}

static int by_time(const void *one, const void *other)
{
    const struct profile_sample *a = one, *b = other;

    return COMPARE(a->time, b->time) ?: COMPARE(a->thread, b->thread);
}

static void settle_samples(struct profile *profile)
{
    size_t kept = 0;

    ARRAY_EACH (sample, &profile->samples) {
        /* Waits are always nanoseconds. Steal time only means something beside its used time. */
        if (sample->kind <= SAMPLE_STOLEN && profile->samplings.items[sample->sampling].is_left_out)
            continue;
        profile->totals[sample->kind].weight += sample->weight;
        profile->totals[sample->kind].count += sample->count;
        profile->samples.items[kept++] = *sample;
    }
    profile->samples.count = kept;
}

static int by_guest_and_time(const void *one, const void *other)
{
    const struct profile_span *a = one, *b = other;

    return strcmp(a->guest_name, b->guest_name) ?: COMPARE(a->start, b->start);
}

static void settle_coverage(struct profile *profile)
{
    struct profile_span *last = NULL;

    ARRAY_SORT(&profile->coverage, by_guest_and_time);
    ARRAY_EACH (span, &profile->coverage) {
        profile->start = last ? MIN(profile->start, span->start) : span->start;
        profile->end = MAX(profile->end, span->end);
        if (last && last->guest_name == span->guest_name && span->start - last->end <= BATCH_SEAM) {
            last->end = MAX(last->end, span->end);
        } else {
            last = last ? last + 1 : span;
            *last = *span;
        }
    }
    profile->coverage.count = last ? last + 1 - profile->coverage.items : 0;
}

static int by_reading_order(const void *one, const void *other)
{
    const struct clock_reading *a = one, *b = other;

    return strcmp(a->guest_name, b->guest_name) ?: COMPARE(a->start, b->start);
}

static void settle_readings(struct profile *profile)
{
    AUTO(map) struct map wanted = {0};
    size_t kept = 0;

    ARRAY_EACH (guest, &profile->guests)
        if (!guest->rejection)
            map_put(&wanted, (uintptr_t)guest->name, guest);
    ARRAY_EACH (reading, &profile->readings) {
        if (!map_get(&wanted, (uintptr_t)reading->guest_name))
            continue;
        profile->readings.items[kept++] = *reading;
        if (!profile->coverage.count) {
            profile->start = kept > 1 ? MIN(profile->start, reading->start) : reading->start;
            profile->end = MAX(profile->end, reading->end);
        }
    }
    profile->readings.count = kept;
    ARRAY_SORT(&profile->readings, by_reading_order);
}

const struct clock_reading *profile_readings(const struct profile *profile, const char *guest_name,
                                             size_t *count)
{
    const struct clock_reading *readings = profile->readings.items;
    size_t first = 0;

    for (size_t end = profile->readings.count; first < end;) {
        size_t middle = first + (end - first) / 2;

        if (strcmp(readings[middle].guest_name, guest_name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    *count = 0;
    while (first + *count < profile->readings.count &&
           text_equal(readings[first + *count].guest_name, guest_name))
        ++*count;
    return *count ? &readings[first] : NULL;
}

bool profile_lacks_duration(const struct profile *profile)
{
    ARRAY_EACH (run, &profile->runs)
        if (run->is_untimed && !run->duration)
            return true;
    return false;
}

bool profile_exceeds_range(const struct profile *profile, int64_t start, int64_t end)
{
    const struct profile_filter *filter = profile->filter;

    return start + BATCH_SEAM < filter->since ||
           (filter->until && end - BATCH_SEAM > filter->until);
}

bool profile_is_widened(const struct profile *profile)
{
    return profile->end && profile_exceeds_range(profile, profile->start, profile->end);
}

static void note_thinned(struct profile *profile)
{
    if (!profile->thinned_end)
        return;

    AUTO_FREE char *text = text_format(
        "the samples from %s are thinned: they have no PIDs, threads, lines or inlined calls%s",
        timestamp_span_text(profile->thinned_start, profile->thinned_end).text,
        profile->is_widened_to_hours ? ", and the range was widened to whole hours" : "");

    profile_add_note(profile, "", 0, text);
}

static void note_unknown_samples(struct profile *profile)
{
    AUTO_FREE char *text = text_format("left out %" PRIu64 " samples of a kind that this version "
                                       "does not know; a newer virtprof shows them",
                                       profile->unknown_samples);

    if (profile->unknown_samples)
        profile_add_note(profile, "", 0, text);
}

void profile_finish(struct profile *profile)
{
    choose_agent_or_host(profile);
    if (!profile->keeps_all)
        choose_measure(profile);
    settle_samples(profile);
    settle_coverage(profile);
    settle_readings(profile);
    unsampled_report(profile);
    if (profile->time_step != TIME_STEP_NONE)
        ARRAY_SORT(&profile->samples, by_time);
    note_thinned(profile);
    overlap_report(profile);
    gaps_report(profile);
    note_unknown_samples(profile);
    note_unmatched_values(profile);
}
