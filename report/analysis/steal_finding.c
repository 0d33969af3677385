#include "report/analysis/steal_finding.h"

#include "common/buffer.h"
#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "report/profile/timestamp.h"

#include <string.h>

/* What must be lost beyond the noise. */
#define LEAST_EXCESS (100 * MILLISECOND)
#define LEAST_STOLEN_SAMPLES 10
/* A brief loss in a long report matters if it is this long, or this share of the whole. */
#define SEVERE_LOSS (5 * SECOND)
#define SEVERE_SHARE 0.03
/* A neighbour that ran for less than this share of the delay does not explain it. */
#define LEAST_NEIGHBOUR_SHARE 0.1
/* A finding with this share of its guest's loss has the same functions as the whole profile. */
#define NEARLY_ALL 0.95
#define FINDINGS_ATTRIBUTED 4
#define CPUS_NAMED 4

struct steal_interval {
    int64_t start, end;
    struct steal_time steal_time;
};

static double wanted(struct steal_time steal_time)
{
    return (double)steal_time.ran + (double)steal_time.lost;
}

/* The consecutive readings that lost most beyond `bar`, a share: Kadane's maximum subarray. */
static struct steal_interval worst_steal_interval(const struct clock_reading *readings,
                                                  size_t count, enum steal_source source,
                                                  double bar)
{
    struct steal_interval worst = {0}, current = {0};
    double most = LEAST_EXCESS, excess = 0;

    for (const struct clock_reading *reading = readings; reading < readings + count; reading++) {
        struct steal_time steal_time = reading->clocks.by[source];
        /* A guest that is nearly idle loses a large share of very little, each time it wakes. */
        double allowed = MAX(bar * wanted(steal_time),
                             STEAL_NOISE_SHARE * (double)(reading->end - reading->start));

        if (!wanted(steal_time))
            continue;
        if (excess <= 0) {
            current = (struct steal_interval){.start = reading->start};
            excess = 0;
        }
        excess += (double)steal_time.lost - allowed;
        current.end = MAX(current.end, reading->end);
        current.steal_time.ran += steal_time.ran;
        current.steal_time.lost += steal_time.lost;
        if (excess > most) {
            most = excess;
            worst = current;
        }
    }
    return worst;
}

/* A sharp episode is not to be diluted by a steady small loss around it. */
static struct steal_interval find_steal_interval(const struct clock_reading *readings, size_t count,
                                                 enum steal_source source)
{
    struct steal_interval broad = worst_steal_interval(readings, count, source, STEAL_NOISE_SHARE);

    if (!broad.steal_time.lost)
        return broad;

    struct steal_interval reread =
        worst_steal_interval(readings, count, source, 2 * steal_time_share(broad.steal_time));

    return reread.steal_time.lost >= MIN(broad.steal_time.lost / 2, SEVERE_LOSS) ? reread : broad;
}

static bool is_credible(const struct clocks *clocks, enum steal_source source,
                        struct steal_time whole)
{
    struct steal_time found = clocks->by[source];

    /* A more direct source that saw as much has already been heard, and found nothing. */
    for (enum steal_source better = 0; better < source; better++)
        if (2 * wanted(clocks->by[better]) >= wanted(found))
            return false;
    return (double)found.lost >= MIN(SEVERE_LOSS, SEVERE_SHARE * wanted(whole)) &&
           (source != STEAL_SOURCE_TICKS || clocks->stolen_samples >= LEAST_STOLEN_SAMPLES);
}

struct cause_candidate {
    const struct neighbour *busiest; /* of its entries in the readings */
    double ran;
};

static struct cause_candidate main_cause_candidate(const struct clock_reading *readings,
                                                   size_t count, int64_t start, int64_t end)
{
    AUTO(intern) struct intern names = {0};
    AUTO(array) ARRAY(struct cause_candidate) candidates = {0};
    struct cause_candidate first = {0};

    for (const struct clock_reading *reading = readings; reading < readings + count; reading++) {
        double part = reading_overlap(reading, start, end);

        for (size_t i = 0; part > 0 && i < reading->neighbour_count; i++) {
            const struct neighbour *neighbour = &reading->neighbours[i];
            AUTO_FREE char *key = text_format("%d%s", neighbour->is_domain, neighbour->name);
            uint32_t number = intern_add_text(&names, key);

            if (number >= candidates.count)
                ARRAY_PUSH(&candidates, (struct cause_candidate){neighbour, 0});

            struct cause_candidate *candidate = &candidates.items[number];

            /* It can have taken no more than the guest lost, however long it ran. */
            candidate->ran +=
                part * (double)MIN(neighbour->ran, reading->clocks.by[STEAL_SOURCE_HOST].lost);
            candidate->busiest =
                neighbour->ran > candidate->busiest->ran ? neighbour : candidate->busiest;
            first = candidate->ran > first.ran ? *candidate : first;
        }
    }
    return first;
}

static struct steal_cause steal_cause_of(const struct clock_reading *readings, size_t count,
                                         int64_t start, int64_t end)
{
    struct clocks clocks = readings_sum(readings, count, start, end);
    struct cause_candidate candidate = main_cause_candidate(readings, count, start, end);
    uint64_t lost = clocks.by[STEAL_SOURCE_HOST].lost;

    if (clocks.over_quota > lost / 2)
        return (struct steal_cause){.kind = STEAL_CAUSE_QUOTA};
    if (!candidate.busiest || candidate.ran < LEAST_NEIGHBOUR_SHARE * (double)lost)
        return (struct steal_cause){.kind = STEAL_CAUSE_UNKNOWN};
    return (struct steal_cause){
        candidate.busiest->is_domain ? STEAL_CAUSE_DOMAIN : STEAL_CAUSE_PROCESS, candidate.busiest};
}

/* Of one guest's readings, in order of time. False if there is only noise. Names no function. */
static bool finding_in_readings(const struct clock_reading *readings, size_t count,
                                struct finding *finding)
{
    struct clocks whole = readings_sum(readings, count, 0, INT64_MAX);

    for (enum steal_source source = 0; source < STEAL_SOURCES; source++) {
        struct steal_interval interval = find_steal_interval(readings, count, source);
        struct clocks clocks = readings_sum(readings, count, interval.start, interval.end);

        if (interval.steal_time.lost && is_credible(&clocks, source, whole.by[source])) {
            *finding = (struct finding){
                .guest_name = readings->guest_name,
                .start = interval.start,
                .end = interval.end,
                .steal_source = source,
                .clocks = clocks,
                .cause = steal_cause_of(readings, count, interval.start, interval.end),
                .is_function_overall =
                    (double)clocks.by[source].lost < NEARLY_ALL * (double)whole.by[source].lost,
            };
            return true;
        }
    }
    return false;
}

struct delayed_function {
    struct finding *finding;
    const char *function;
    uint64_t stolen;
};

static void name_functions(struct profile *profile, struct finding *findings, size_t count)
{
    AUTO_FREE double *stolen = allocate(count, sizeof(*stolen));
    AUTO(array) ARRAY(struct delayed_function) functions = {0};
    AUTO(intern) struct intern numbers = {0};
    AUTO(map) struct map by_guest = {0};

    for (size_t i = 0; i < count; i++)
        map_put(&by_guest, (uintptr_t)findings[i].guest_name, &findings[i]);
    ARRAY_EACH (sample, &profile->samples) {
        if (sample->kind != SAMPLE_STOLEN)
            continue;

        struct finding *finding =
            map_get(&by_guest, (uintptr_t)profile_guest_of(profile, sample)->name);

        if (!finding)
            continue;
        stolen[finding - findings] += (double)sample->weight;
        if (sample->stack < STACK_FIRST)
            continue;

        uint32_t function = profile_frame_of(profile, sample->stack)->function;
        struct delayed_function key = {finding, profile_function_name(profile, function), 0};
        uint32_t number = intern_add(&numbers, &key, sizeof(key), NULL);

        if (number >= functions.count)
            ARRAY_PUSH(&functions, key);
        functions.items[number].stolen += sample->weight;
    }
    ARRAY_EACH (delayed, &functions) {
        struct finding *finding = delayed->finding;
        double share = (double)delayed->stolen / MAX(stolen[finding - findings], 1);

        if (share > finding->function_share) {
            finding->function = delayed->function;
            finding->function_share = share;
        }
    }
}

static int by_severity(const void *one, const void *other)
{
    const struct finding *a = one, *b = other;

    return COMPARE(b->clocks.by[b->steal_source].lost, a->clocks.by[a->steal_source].lost)
               ?: strcmp(a->guest_name, b->guest_name);
}

struct finding *findings_in_profile(struct profile *profile, size_t *count)
{
    ARRAY(struct finding) findings = {0};

    for (size_t at = 0, length; at < profile->readings.count; at += length) {
        const struct clock_reading *readings =
            profile_readings(profile, profile->readings.items[at].guest_name, &length);
        struct finding finding;

        if (finding_in_readings(readings, length, &finding))
            ARRAY_PUSH(&findings, finding);
    }
    ARRAY_SORT(&findings, by_severity);
    if (findings.count)
        name_functions(profile, findings.items, findings.count);
    ARRAY_EACH (delayed, &profile->steal_functions) {
        ARRAY_EACH (finding, &findings) {
            if (finding->guest_name != delayed->guest_name)
                continue;
            finding->function = delayed->function;
            finding->function_share = delayed->share;
            finding->is_function_overall = false;
        }
    }
    *count = findings.count;
    return findings.items;
}

/* If the source fails this time, the finding keeps its overall function, and says so. */
static void attribute(struct profile *profile, const struct finding *finding, source_reader *read,
                      const void *source)
{
    const char *guest_name = finding->guest_name;
    struct profile_filter filter = *profile->filter;

    filter.guests = (string_list){.items = &guest_name, .count = 1};
    filter.since = finding->start;
    filter.until = finding->end;

    AUTO(profile) struct profile *part = profile_new(&filter, TIME_STEP_NONE);
    struct finding within = {.guest_name = profile_text(part, guest_name)};

    part->pools_stacks = true;
    part->debug_search = profile->debug_search;
    part->detail = profile->detail;
    part->adds_inlined = profile->adds_inlined;
    if (!read(source, part, &(struct error){0}))
        return;
    profile_finish(part);
    name_functions(part, &within, 1);

    const char *function = within.function ? profile_text(profile, within.function) : NULL;

    ARRAY_PUSH(&profile->steal_functions,
               (struct profile_steal_function){guest_name, function, within.function_share});
}

void findings_attribute(struct profile *profile, source_reader *read, const void *source)
{
    size_t count;
    AUTO_FREE struct finding *findings = findings_in_profile(profile, &count);

    for (size_t i = 0; i < MIN(count, FINDINGS_ATTRIBUTED); i++)
        if (findings[i].function && findings[i].is_function_overall)
            attribute(profile, &findings[i], read, source);
}

char *finding_loss_text(const struct finding *finding)
{
    double host_share = steal_time_share(finding->clocks.by[STEAL_SOURCE_HOST]);
    struct buffer text = {0};

    buffer_printf(&text, "%s lost %.0f%% of its CPU time to the host %s", finding->guest_name,
                  100 * steal_time_share(finding->clocks.by[finding->steal_source]),
                  timestamp_between_text(finding->start, finding->end).text);
    if (finding->steal_source == STEAL_SOURCE_GUEST_CLOCK)
        buffer_printf(&text, ", by its steal clock");
    if (finding->steal_source == STEAL_SOURCE_HOST)
        buffer_printf(&text, ", as the host measured it");
    else if (host_share >= 0)
        buffer_printf(&text, " (the host measured %.0f%%)", 100 * host_share);
    buffer_printf(&text, ".");
    return buffer_text(&text);
}

char *finding_details_text(const struct finding *finding)
{
    AUTO_FREE char *cause = steal_cause_text(finding->cause);
    struct buffer text = {0};

    if (*cause)
        buffer_printf(&text, "Most likely %s by %s (an estimate).",
                      finding->cause.neighbour ? "taken" : "held back", cause);
    if (finding->function)
        buffer_printf(&text, "%sMost affected%s: %s (%.0f%%).", text.size ? " " : "",
                      finding->is_function_overall ? " overall" : "", finding->function,
                      100 * finding->function_share);
    return buffer_text(&text);
}

char *finding_text(const struct finding *finding)
{
    AUTO_FREE char *loss = finding_loss_text(finding);
    AUTO_FREE char *details = finding_details_text(finding);

    return text_format("%s%s%s", loss, *details ? " " : "", details);
}

char *steal_cause_text(struct steal_cause cause)
{
    const struct neighbour *neighbour = cause.neighbour;
    struct buffer text = {0};

    if (!neighbour)
        return text_copy(cause.kind == STEAL_CAUSE_QUOTA ? "its own CPU quota" : "");
    buffer_printf(&text, "%s%s", neighbour->is_domain ? "" : "the host's process ",
                  neighbour->name);
    if (neighbour->cpu_count > CPUS_NAMED)
        buffer_printf(&text, ", which shares %zu CPUs", neighbour->cpu_count);
    else if (neighbour->cpu_count)
        buffer_printf(&text, ", which shares CPU%s %u", neighbour->cpu_count > 1 ? "s" : "",
                      neighbour->cpus[0]);
    for (size_t i = 1; i < neighbour->cpu_count && neighbour->cpu_count <= CPUS_NAMED; i++)
        buffer_printf(&text, "%s%u", i + 1 < neighbour->cpu_count ? ", " : " and ",
                      neighbour->cpus[i]);
    return buffer_text(&text);
}
