#include "report/analysis/steal_finding.h"

#include "common/buffer.h"
#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "report/profile/timestamp.h"

#include <string.h>

/* Late interrupts and the host's own chores take a percent or two of any guest. */
#define NOISE_SHARE 0.05
/* What must be lost beyond the noise. */
#define LEAST_EXCESS (100 * MILLISECOND)
#define LEAST_STOLEN_SAMPLES 10
/* A brief loss in a long report matters if it is this long, or this share of the whole. */
#define GRAVE_LOSS (5 * SECOND)
#define GRAVE_SHARE 0.03
/* A rival that ran for less than this share of the delay does not explain it. */
#define LEAST_RIVAL_SHARE 0.1
/* A finding with this share of its guest's loss has the same functions as the whole profile. */
#define NEARLY_ALL 0.95
#define FINDINGS_SHARPENED 4
#define CPUS_NAMED 4

struct episode {
    int64_t start, end;
    struct testimony testimony;
};

static double wanted(struct testimony testimony)
{
    return (double)testimony.ran + (double)testimony.lost;
}

/* The consecutive readings that lost most beyond `bar`, a share: Kadane's maximum subarray. */
static struct episode worst_episode(const struct reading *readings, size_t count,
                                    enum witness witness, double bar)
{
    struct episode worst = {0}, current = {0};
    double most = LEAST_EXCESS, excess = 0;

    for (const struct reading *reading = readings; reading < readings + count; reading++) {
        struct testimony testimony = reading->clocks.by[witness];
        /* A guest that is nearly idle loses a large share of very little, each time it wakes. */
        double allowed =
            MAX(bar * wanted(testimony), NOISE_SHARE * (double)(reading->end - reading->start));

        if (!wanted(testimony))
            continue;
        if (excess <= 0) {
            current = (struct episode){.start = reading->start};
            excess = 0;
        }
        excess += (double)testimony.lost - allowed;
        current.end = MAX(current.end, reading->end);
        current.testimony.ran += testimony.ran;
        current.testimony.lost += testimony.lost;
        if (excess > most) {
            most = excess;
            worst = current;
        }
    }
    return worst;
}

/* A sharp episode is not to be diluted by a steady small loss around it. */
static struct episode find_episode(const struct reading *readings, size_t count,
                                   enum witness witness)
{
    struct episode broad = worst_episode(readings, count, witness, NOISE_SHARE);

    if (!broad.testimony.lost)
        return broad;

    struct episode sharp =
        worst_episode(readings, count, witness, 2 * testimony_share(broad.testimony));

    return sharp.testimony.lost >= MIN(broad.testimony.lost / 2, GRAVE_LOSS) ? sharp : broad;
}

static bool is_credible(const struct clocks *clocks, enum witness witness, struct testimony whole)
{
    struct testimony found = clocks->by[witness];

    /* A more direct witness that saw as much has already been heard, and found nothing. */
    for (enum witness better = 0; better < witness; better++)
        if (2 * wanted(clocks->by[better]) >= wanted(found))
            return false;
    return (double)found.lost >= MIN(GRAVE_LOSS, GRAVE_SHARE * wanted(whole)) &&
           (witness != WITNESS_TICKS || clocks->stolen_samples >= LEAST_STOLEN_SAMPLES);
}

struct suspect {
    const struct rival *busiest; /* of its entries in the readings */
    double ran;
};

static struct suspect main_suspect(const struct reading *readings, size_t count, int64_t start,
                                   int64_t end)
{
    AUTO(intern) struct intern names = {0};
    AUTO(array) ARRAY(struct suspect) suspects = {0};
    struct suspect first = {0};

    for (const struct reading *reading = readings; reading < readings + count; reading++) {
        double part = reading_overlap(reading, start, end);

        for (size_t i = 0; part > 0 && i < reading->rival_count; i++) {
            const struct rival *rival = &reading->rivals[i];
            AUTO_FREE char *key = text_format("%d%s", rival->is_domain, rival->name);
            uint32_t number = intern_add_text(&names, key);

            if (number >= suspects.count)
                ARRAY_PUSH(&suspects, (struct suspect){rival, 0});

            struct suspect *suspect = &suspects.items[number];

            /* It can have taken no more than the guest lost, however long it ran. */
            suspect->ran += part * (double)MIN(rival->ran, reading->clocks.by[WITNESS_HOST].lost);
            suspect->busiest = rival->ran > suspect->busiest->ran ? rival : suspect->busiest;
            first = suspect->ran > first.ran ? *suspect : first;
        }
    }
    return first;
}

static struct culprit culprit_of(const struct reading *readings, size_t count, int64_t start,
                                 int64_t end)
{
    struct clocks clocks = readings_sum(readings, count, start, end);
    struct suspect suspect = main_suspect(readings, count, start, end);
    uint64_t lost = clocks.by[WITNESS_HOST].lost;

    if (clocks.over_quota > lost / 2)
        return (struct culprit){.kind = CULPRIT_QUOTA};
    if (!suspect.busiest || suspect.ran < LEAST_RIVAL_SHARE * (double)lost)
        return (struct culprit){.kind = CULPRIT_UNKNOWN};
    return (struct culprit){suspect.busiest->is_domain ? CULPRIT_DOMAIN : CULPRIT_PROCESS,
                            suspect.busiest};
}

/* Of one guest's readings, in order of time. False if there is only noise. Names no function. */
static bool finding_in_readings(const struct reading *readings, size_t count,
                                struct finding *finding)
{
    struct clocks whole = readings_sum(readings, count, 0, INT64_MAX);

    for (enum witness witness = 0; witness < WITNESSES; witness++) {
        struct episode episode = find_episode(readings, count, witness);
        struct clocks clocks = readings_sum(readings, count, episode.start, episode.end);

        if (episode.testimony.lost && is_credible(&clocks, witness, whole.by[witness])) {
            *finding = (struct finding){
                .guest_name = readings->guest_name,
                .start = episode.start,
                .end = episode.end,
                .witness = witness,
                .clocks = clocks,
                .culprit = culprit_of(readings, count, episode.start, episode.end),
                .is_function_overall =
                    (double)clocks.by[witness].lost < NEARLY_ALL * (double)whole.by[witness].lost,
            };
            return true;
        }
    }
    return false;
}

struct victim {
    struct finding *finding;
    const char *function;
    uint64_t stolen;
};

static void name_functions(struct profile *profile, struct finding *findings, size_t count)
{
    AUTO_FREE double *stolen = allocate(count, sizeof(*stolen));
    AUTO(array) ARRAY(struct victim) victims = {0};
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
        struct victim key = {finding, profile_function_name(profile, function), 0};
        uint32_t number = intern_add(&numbers, &key, sizeof(key), NULL);

        if (number >= victims.count)
            ARRAY_PUSH(&victims, key);
        victims.items[number].stolen += sample->weight;
    }
    ARRAY_EACH (victim, &victims) {
        struct finding *finding = victim->finding;
        double share = (double)victim->stolen / MAX(stolen[finding - findings], 1);

        if (share > finding->function_share) {
            finding->function = victim->function;
            finding->function_share = share;
        }
    }
}

static int by_gravity(const void *one, const void *other)
{
    const struct finding *a = one, *b = other;

    return COMPARE(b->clocks.by[b->witness].lost, a->clocks.by[a->witness].lost)
               ?: strcmp(a->guest_name, b->guest_name);
}

struct finding *findings_in_profile(struct profile *profile, size_t *count)
{
    ARRAY(struct finding) findings = {0};

    for (size_t at = 0, length; at < profile->readings.count; at += length) {
        const struct reading *readings =
            profile_readings(profile, profile->readings.items[at].guest_name, &length);
        struct finding finding;

        if (finding_in_readings(readings, length, &finding))
            ARRAY_PUSH(&findings, finding);
    }
    ARRAY_SORT(&findings, by_gravity);
    if (findings.count)
        name_functions(profile, findings.items, findings.count);
    ARRAY_EACH (victim, &profile->victims) {
        ARRAY_EACH (finding, &findings) {
            if (finding->guest_name != victim->guest_name)
                continue;
            finding->function = victim->function;
            finding->function_share = victim->share;
            finding->is_function_overall = false;
        }
    }
    *count = findings.count;
    return findings.items;
}

/* If the source fails this time, the finding keeps its overall function, and says so. */
static void sharpen(struct profile *profile, const struct finding *finding, source_reader *read,
                    const void *source)
{
    const char *guest_name = finding->guest_name;
    struct filter filter = *profile->filter;

    filter.guests = (string_list){.items = &guest_name, .count = 1};
    filter.since = finding->start;
    filter.until = finding->end;

    AUTO(profile) struct profile *part = profile_new(&filter, TIME_STEP_NONE);
    struct finding within = {.guest_name = profile_text(part, guest_name)};

    part->pools_stacks = true;
    part->debug_search = profile->debug_search;
    part->detail = profile->detail;
    if (!read(source, part, &(struct error){0}))
        return;
    profile_finish(part);
    name_functions(part, &within, 1);

    const char *function = within.function ? profile_text(profile, within.function) : NULL;

    ARRAY_PUSH(&profile->victims,
               (struct profile_victim){guest_name, function, within.function_share});
}

void findings_sharpen(struct profile *profile, source_reader *read, const void *source)
{
    size_t count;
    AUTO_FREE struct finding *findings = findings_in_profile(profile, &count);

    for (size_t i = 0; i < MIN(count, FINDINGS_SHARPENED); i++)
        if (findings[i].function && findings[i].is_function_overall)
            sharpen(profile, &findings[i], read, source);
}

char *finding_loss_text(const struct finding *finding)
{
    double host_share = testimony_share(finding->clocks.by[WITNESS_HOST]);
    struct buffer text = {0};

    buffer_printf(&text, "%s lost %.0f%% of its CPU time to the host %s", finding->guest_name,
                  100 * testimony_share(finding->clocks.by[finding->witness]),
                  moment_between_text(finding->start, finding->end).text);
    if (finding->witness == WITNESS_STEAL_CLOCK)
        buffer_printf(&text, ", by its steal clock");
    if (finding->witness == WITNESS_HOST)
        buffer_printf(&text, ", as the host measured it");
    else if (host_share >= 0)
        buffer_printf(&text, " (the host measured %.0f%%)", 100 * host_share);
    buffer_printf(&text, ".");
    return buffer_text(&text);
}

char *finding_details_text(const struct finding *finding)
{
    AUTO_FREE char *culprit = culprit_text(finding->culprit);
    struct buffer text = {0};

    if (*culprit)
        buffer_printf(&text, "Most likely %s by %s (an estimate).",
                      finding->culprit.rival ? "taken" : "held back", culprit);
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

char *culprit_text(struct culprit culprit)
{
    const struct rival *rival = culprit.rival;
    struct buffer text = {0};

    if (!rival)
        return text_copy(culprit.kind == CULPRIT_QUOTA ? "its own CPU quota" : "");
    buffer_printf(&text, "%s%s", rival->is_domain ? "" : "the host's process ", rival->name);
    if (rival->cpu_count > CPUS_NAMED)
        buffer_printf(&text, ", which shares %zu CPUs", rival->cpu_count);
    else if (rival->cpu_count)
        buffer_printf(&text, ", which shares CPU%s %u", rival->cpu_count > 1 ? "s" : "",
                      rival->cpus[0]);
    for (size_t i = 1; i < rival->cpu_count && rival->cpu_count <= CPUS_NAMED; i++)
        buffer_printf(&text, "%s%u", i + 1 < rival->cpu_count ? ", " : " and ", rival->cpus[i]);
    return buffer_text(&text);
}
