/* What a profile takes of each batch, by its filter: samples, coverage and clock readings. */
#include "report/profile/profile_index.h"

void profile_set_kind(const struct profile *profile, struct profile_sample *sample,
                      uint32_t series_kind)
{
    const struct profile_sampling *main = &profile->samplings.items[sample->sampling];
    uint32_t type = series_kind >> SERIES_KIND_BITS;

    sample->kind = MIN(series_kind, SAMPLE_KINDS);
    if (type && type <= main->other_count && main->others[type - 1] != NO_SAMPLING) {
        sample->kind = SAMPLE_USED;
        sample->sampling = main->others[type - 1];
    }
}

static enum rejection judge(const struct profile *profile, const struct profile_sample *sample)
{
    bool is_in_time = profile->has_batch_times || filter_takes_time(profile->filter, sample->time);
    enum rejection verdicts[] = {
        profile->threads.items[sample->thread].rejection,
        is_in_time ? REJECTED_NOT : REJECTED_TIME,
        profile->samplings.items[sample->sampling].rejection,
        profile->stacks.items[sample->stack].rejection,
    };
    enum rejection first = REJECTED_NOT;

    TABLE_EACH (verdict, verdicts)
        if (*verdict && (!first || *verdict < first))
            first = *verdict;
    return first;
}

/* Counts the sample, and makes it as it is kept. False if it is not. */
static bool admit(struct profile *profile, struct profile_sample *sample)
{
    enum rejection rejection = judge(profile, sample);
    enum exit_part part = profile->samplings.items[sample->sampling].exit_part;
    int64_t step = profile->time_step;

    if (sample->kind >= SAMPLE_KINDS) {
        profile->unknown_samples += rejection ? 0 : sample->count;
        return false;
    }
    profile->was_offered_waits |= sample->kind == SAMPLE_BLOCKED;
    if (rejection) {
        profile->rejected[rejection] += sample->count;
        if (rejection == REJECTED_MODULE && sample->stack >= STACK_FIRST)
            profile->modules.items[profile_frame_of(profile, sample->stack)->module]
                .has_rejected_samples = true;
        return false;
    }
    if (part != NOT_OF_EXITS) {
        sample->count = part == EXITS_COUNTED ? sample->weight : 0;
        sample->weight = part == EXITS_TIMED ? sample->weight : 0;
    }
    if (sample->kind == SAMPLE_USED)
        profile->samplings.items[sample->sampling].sample_count += sample->count;
    if (sample->kind == SAMPLE_STOLEN)
        profile->samplings.items[sample->sampling].sees_stolen = true;
    if (step != TIME_STEP_EXACT) {
        sample->time = step ? sample->time - sample->time % step : 0;
        sample->cpu = 0;
    }
    return true;
}

/* A stack mostly recurs in the same thread, and trying that first spares a search of the table. */
static bool is_new_sum(struct profile *profile, const struct profile_sample *sample)
{
    uint32_t *number = &profile->stacks.items[sample->stack].last_sum;

    if (*number < profile->samples.count) {
        const struct profile_sample *last = &profile->samples.items[*number];

        if (last->stack == sample->stack && last->thread == sample->thread &&
            last->time == sample->time && last->sampling == sample->sampling &&
            last->kind == sample->kind)
            return false;
    }
    return IS_NEW(profile, SAMPLES, number, sample->time,
                  (uint64_t)sample->thread << 32 | sample->stack,
                  (uint64_t)sample->sampling << 32 | sample->kind);
}

void profile_add_sample(struct profile *profile, struct profile_sample sample)
{
    if (!admit(profile, &sample))
        return;
    /* The table's numbers are places in the array only until profile_add_sum() is used. */
    if (profile->time_step == TIME_STEP_EXACT ||
        profile->index->tables[SAMPLES].count != profile->samples.count ||
        is_new_sum(profile, &sample)) {
        ARRAY_PUSH(&profile->samples, sample);
        return;
    }

    uint32_t number = profile->stacks.items[sample.stack].last_sum;

    profile->samples.items[number].weight += sample.weight;
    profile->samples.items[number].count += sample.count;
}

void profile_add_sum(struct profile *profile, struct profile_sample sum)
{
    if (admit(profile, &sum))
        ARRAY_PUSH(&profile->samples, sum);
}

static void offer_time(struct profile *profile, int64_t start, int64_t end)
{
    profile->offered_start = profile->offered_end ? MIN(profile->offered_start, start) : start;
    profile->offered_end = MAX(profile->offered_end, end);
}

bool profile_wants_span(const struct profile *profile, int64_t start, int64_t end)
{
    const struct profile_filter *filter = profile->filter;

    if (!profile->has_batch_times)
        return filter_takes_span(filter, start, end);
    return filter_takes_batch(filter, start, end) &&
           !(filter->yields_to && filter_takes_batch(filter->yields_to, start, end));
}

struct profile_span profile_fit_span(const struct profile *profile, uint32_t guest, int64_t start,
                                     int64_t end)
{
    const char *name = profile->guests.items[guest].name;

    if (profile->has_batch_times)
        return (struct profile_span){name, start, end};
    return (struct profile_span){name, MAX(start, profile->filter->since),
                                 MIN(end, profile->filter->until ?: INT64_MAX)};
}

/* Returns whether the filter wants it. */
static bool cover_sampling(struct profile *profile, uint32_t number)
{
    if (number == NO_SAMPLING)
        return false;
    profile->was_offered_exits |= profile->samplings.items[number].exit_part != NOT_OF_EXITS;
    if (profile->samplings.items[number].rejection)
        return false;
    profile->samplings.items[number].has_coverage = true;
    return true;
}

bool profile_add_coverage(struct profile *profile, uint32_t guest, uint32_t sampling, int64_t start,
                          int64_t end)
{
    if (profile->guests.items[guest].rejection)
        return false;
    offer_time(profile, start, end);
    profile->was_offered_waits |= profile->samplings.items[sampling].off_cpu;
    if (!profile_wants_span(profile, start, end))
        return false;

    bool is_wanted = cover_sampling(profile, sampling);

    for (size_t i = 0; i < profile->samplings.items[sampling].other_count; i++)
        is_wanted |= cover_sampling(profile, profile->samplings.items[sampling].others[i]);
    if (is_wanted && profile->samplings.items[sampling].is_of_host)
        ARRAY_PUSH(&profile->host_coverage, profile_fit_span(profile, guest, start, end));
    else if (is_wanted)
        ARRAY_PUSH(&profile->coverage, profile_fit_span(profile, guest, start, end));
    return is_wanted;
}

void profile_add_reading(struct profile *profile, uint32_t guest, struct clock_reading reading)
{
    enum rejection rejection = profile->guests.items[guest].rejection;

    if (!rejection)
        offer_time(profile, reading.start, reading.end);
    /* The host may not know the labels that a domain's agent has, so those are judged later. */
    if ((rejection && rejection != REJECTED_LABEL) ||
        !profile_wants_span(profile, reading.start, reading.end))
        return;

    AUTO_FREE struct neighbour *neighbours = allocate(reading.neighbour_count, sizeof(*neighbours));
    struct profile_span span = profile_fit_span(profile, guest, reading.start, reading.end);
    struct clock_reading kept = {
        .guest_name = span.guest_name,
        .start = span.start,
        .end = span.end,
        .neighbour_count = reading.neighbour_count,
    };

    for (size_t i = 0; i < reading.neighbour_count; i++) {
        neighbours[i] = reading.neighbours[i];
        adopt(profile, &neighbours[i].name);
        neighbours[i].cpus =
            profile_keep(profile, neighbours[i].cpus, neighbours[i].cpu_count * sizeof(uint32_t));
    }
    kept.neighbours =
        profile_keep(profile, neighbours, reading.neighbour_count * sizeof(*neighbours));
    clocks_add(&kept.clocks, &reading.clocks, reading_overlap(&reading, kept.start, kept.end));
    ARRAY_PUSH(&profile->readings, kept);
}
