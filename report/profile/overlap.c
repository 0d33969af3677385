/* Times in this file are by the guest's monotonic clock. */
#include "report/profile/overlap.h"

#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/intern.h"
#include "common/text.h"
#include "report/profile/run_timeline.h"

/* Stores keep these numbers. */
enum measure {
    MEASURE_RUNNING,
    MEASURE_WAITING,
    MEASURES_OF_PROCESS,
    MEASURE_CLOCKS = MEASURES_OF_PROCESS,
    MEASURE_OWN_TIME,
    MEASURE_CHILDRENS_TIME,
};

struct run_progress {
    uint64_t last_batch;
    int64_t unbroken_since; /* no batch or sample has been missing from then on */
};

/* Spares a search for each sample. */
struct last_claim {
    uint64_t batch_serial;
    uint32_t sampling, timeline;
    double share;
};

struct overlap {
    struct intern boots, run_ids, timeline_keys;
    ARRAY(struct run_progress) runs;
    ARRAY(run_timeline) timelines;
    ARRAY(struct last_claim) last_claims; /* by process and measure */
    size_t interval_count;
    uint64_t samples_left_out;
    bool counts_twice; /* a thinned row has what another run had claimed */

    /* The batch at hand. */
    struct batch_header batch;
    uint64_t batch_serial, weight_left_out;
    uint32_t boot, run;
};

struct overlap *overlap_new(void)
{
    return NEW(struct overlap);
}

void overlap_free(struct overlap *overlap)
{
    if (!overlap)
        return;
    intern_release(&overlap->boots);
    intern_release(&overlap->run_ids);
    intern_release(&overlap->timeline_keys);
    ARRAY_EACH (each, &overlap->timelines)
        free(each->items);
    free(overlap->timelines.items);
    free(overlap->runs.items);
    free(overlap->last_claims.items);
    free(overlap);
}

size_t overlap_memory(const struct overlap *overlap)
{
    return 2 * (intern_memory(&overlap->boots) + intern_memory(&overlap->run_ids) +
                intern_memory(&overlap->timeline_keys) +
                overlap->interval_count * sizeof(struct run_interval));
}

/*
 * Machines can share a name, and clones share PIDs too. The time at which the monotonic clock began
 * tells them apart. Two agents read it a moment apart, so the next second will do as well.
 */
static uint32_t boot_of(struct profile *profile, const struct batch_header *batch)
{
    int64_t name = (intptr_t)profile->guests.items[batch->guest].name;
    int64_t second = (batch->wall_start - batch->monotonic_start) / SECOND;
    struct intern *boots = &profile->overlap->boots;

    for (int64_t near = second - 1; near <= second + 1; near++) {
        uint32_t number = intern_find(boots, (int64_t[]){name, near}, 2 * sizeof(int64_t));

        if (number != INTERN_NONE)
            return number;
    }
    return intern_add(boots, (int64_t[]){name, second}, 2 * sizeof(int64_t), NULL);
}

static uint32_t run_of(struct overlap *overlap, const struct batch_header *batch)
{
    bool is_new;
    uint32_t number = intern_add(&overlap->run_ids, batch->run_id, RUN_ID_SIZE, &is_new);

    if (is_new)
        ARRAY_PUSH(&overlap->runs, (struct run_progress){.unbroken_since = batch->monotonic_start});
    return number;
}

struct timeline_key {
    uint64_t boot, measure, pid, process_start;
    const char *counted_event;
};

static uint32_t timeline_of(struct overlap *overlap, struct timeline_key key)
{
    bool is_new;
    uint32_t number = intern_add(&overlap->timeline_keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&overlap->timelines, (run_timeline){0});
    return number;
}

/* Gives a run whatever is free of a batch's time, and returns the share that no other run has. */
static double claim(struct overlap *overlap, uint32_t number, const struct batch_header *batch,
                    uint32_t run, int64_t unbroken_since)
{
    run_timeline *line = &overlap->timelines.items[number];
    int64_t start = batch->monotonic_start, length = MAX(batch->duration, 1);
    size_t count_before = line->count;
    int64_t taken =
        run_timeline_claim(line, (struct run_interval){start, start + length, run}, unbroken_since);

    overlap->interval_count += line->count - count_before;
    return (double)(length - taken) / (double)length;
}

double overlap_share_of_clocks(struct profile *profile, const struct batch_header *batch)
{
    struct overlap *overlap = profile->overlap;
    struct timeline_key key = {.boot = boot_of(profile, batch), .measure = MEASURE_CLOCKS};

    if (batch->is_thinned)
        return 1;
    return claim(overlap, timeline_of(overlap, key), batch, run_of(overlap, batch),
                 batch->monotonic_start);
}

double overlap_share_of_cpu_time(struct profile *profile, const struct batch_header *batch,
                                 const Virtprof__ProcessTime *time)
{
    if (batch->is_thinned)
        return 1;

    struct overlap *overlap = profile->overlap;
    struct timeline_key key = {boot_of(profile, batch),
                               time->of_children ? MEASURE_CHILDRENS_TIME : MEASURE_OWN_TIME,
                               time->pid, time->process_start, NULL};
    uint32_t run = run_of(overlap, batch);

    return claim(overlap, timeline_of(overlap, key), batch, run,
                 overlap->runs.items[run].unbroken_since);
}

void overlap_begin(struct profile *profile, const struct batch_header *batch)
{
    struct overlap *overlap = profile->overlap;

    overlap->batch = *batch;
    overlap->batch_serial++;
    overlap->weight_left_out = 0;
    overlap->boot = boot_of(profile, batch);
    overlap->run = run_of(overlap, batch);

    struct run_progress *run = &overlap->runs.items[overlap->run];

    if (batch->has_losses)
        run->unbroken_since = batch->monotonic_start + batch->duration;
    else if (batch->number != run->last_batch + 1 + batch->earlier_batches)
        run->unbroken_since = batch->monotonic_start;
    run->last_batch = batch->number;
}

static const struct last_claim *claim_process(struct profile *profile,
                                              const struct profile_sample *like)
{
    struct overlap *overlap = profile->overlap;
    uint32_t number = profile->threads.items[like->thread].process;
    enum measure measure = like->kind >= SAMPLE_BLOCKED ? MEASURE_WAITING : MEASURE_RUNNING;
    size_t place = (size_t)number * MEASURES_OF_PROCESS + measure;

    while (overlap->last_claims.count <= place)
        ARRAY_PUSH(&overlap->last_claims, (struct last_claim){0});

    struct last_claim *last = &overlap->last_claims.items[place];

    if (last->batch_serial == overlap->batch_serial && last->sampling == like->sampling)
        return last;

    const struct profile_process *process = &profile->processes.items[number];
    const struct profile_sampling *sampling = &profile->samplings.items[like->sampling];
    bool counts_events = measure == MEASURE_RUNNING && sampling->counts_events;
    struct timeline_key key = {overlap->boot, measure, process->pid, process->start,
                               counts_events ? sampling->event : NULL};

    last->batch_serial = overlap->batch_serial;
    last->sampling = like->sampling;
    last->timeline = timeline_of(overlap, key);
    last->share = claim(overlap, last->timeline, &overlap->batch, overlap->run,
                        overlap->runs.items[overlap->run].unbroken_since);
    return last;
}

double overlap_share(struct profile *profile, const struct profile_sample *like)
{
    return profile->overlap->batch.is_thinned ? 1 : claim_process(profile, like)->share;
}

bool overlap_keeps(struct profile *profile, const struct profile_sample *sample)
{
    const struct overlap *overlap = profile->overlap;
    const struct batch_header *batch = &overlap->batch;
    const struct last_claim *last = claim_process(profile, sample);

    if (last->share == 1)
        return true;

    /* All of the batch has been claimed, so one interval holds each of its moments. */
    const run_timeline *line = &overlap->timelines.items[last->timeline];
    int64_t offset = MAX(MIN(sample->time - batch->start, batch->duration - 1), 0);

    if (line->items[run_timeline_find(line, batch->monotonic_start + offset)].run == overlap->run)
        return true;
    overlap_leave_out(profile, sample, 0);
    return false;
}

/* Rounds to the nearest. Values from a damaged store may be too large to convert back. */
static uint64_t whole(double value)
{
    return value <= 0 ? 0 : value < (double)INT64_MAX ? (uint64_t)(value + 0.5) : INT64_MAX;
}

void overlap_leave_out(struct profile *profile, const struct profile_sample *sum, double share)
{
    uint32_t process = profile->threads.items[sum->thread].process;

    if (sum->kind <= SAMPLE_STOLEN && sum->sampling == profile->overlap->batch.sampling)
        profile->overlap->weight_left_out += whole((double)sum->weight * (1 - share));
    if (!profile->processes.items[process].rejection)
        profile->overlap->samples_left_out += whole((double)sum->count * (1 - share));
}

/* The clocks of the targets are not split by process, so they are cut as the samples were. */
void overlap_end(struct profile *profile)
{
    const struct overlap *overlap = profile->overlap;
    uint64_t weight = overlap->batch.weight, left_out = MIN(overlap->weight_left_out, weight);

    if (!left_out || overlap->batch.reading == NO_READING)
        return;

    struct clocks *clocks = &profile->readings.items[overlap->batch.reading].clocks, kept = {0};

    clocks_add(&kept, clocks, (double)(weight - left_out) / (double)weight);
    kept.by[STEAL_SOURCE_GUEST_CLOCK] = clocks->by[STEAL_SOURCE_GUEST_CLOCK];
    *clocks = kept;
}

bool overlap_cut(const struct profile *profile, struct profile_sample *sum, double share,
                 double *carry)
{
    uint64_t period = profile->samplings.items[sum->sampling].period;
    double exact = (double)sum->count * share;

    /* A wait is one sample of any length, and is shortened instead. */
    if (sum->weight != sum->count * period) {
        sum->weight = whole((double)sum->weight * share);
        sum->count = MAX(whole(exact), 1);
        return sum->weight;
    }
    sum->count = whole(exact + *carry);
    sum->weight = sum->count * period;
    *carry += exact - (double)sum->count;
    return sum->count;
}

static int by_length(const void *one, const void *other)
{
    const struct overlap_claim *a = one, *b = other;

    return COMPARE(b->end - b->start, a->end - a->start) ?: COMPARE(a->pid, b->pid);
}

claim_list overlap_claims(const struct profile *profile, const uint8_t *run_id, int64_t start,
                          int64_t end)
{
    const struct overlap *overlap = profile->overlap;
    uint32_t run = intern_find(&overlap->run_ids, run_id, RUN_ID_SIZE);
    claim_list claims = {0};

    for (uint32_t i = 0; i < overlap->timelines.count; i++) {
        const struct timeline_key *key = intern_key(&overlap->timeline_keys, i);
        const run_timeline *line = &overlap->timelines.items[i];

        for (size_t at = run_timeline_find(line, start);
             at < line->count && line->items[at].start < end; at++)
            if (line->items[at].run == run)
                ARRAY_PUSH(&claims, (struct overlap_claim){key->measure, key->pid,
                                                           key->process_start, key->counted_event,
                                                           MAX(line->items[at].start, start),
                                                           MIN(line->items[at].end, end)});
    }
    ARRAY_SORT(&claims, by_length);
    return claims;
}

void overlap_add_thinned(struct profile *profile, const struct batch_header *batch,
                         const struct overlap_claim *claims, size_t count, uint64_t left_out)
{
    struct overlap *overlap = profile->overlap;
    uint32_t boot = boot_of(profile, batch), run = run_of(overlap, batch);

    for (const struct overlap_claim *had = claims; had < claims + count; had++) {
        struct timeline_key key = {boot, had->measure, had->pid, had->process_start,
                                   had->counted_event};
        struct batch_header span = {.monotonic_start = had->start,
                                    .duration = had->end - had->start};
        double share = claim(overlap, timeline_of(overlap, key), &span, run, had->start);

        overlap->counts_twice |=
            had->measure < MEASURES_OF_PROCESS && (1 - share) * (double)span.duration > BATCH_SEAM;
    }
    overlap->samples_left_out += left_out;
}

uint64_t overlap_samples_left_out(const struct profile *profile)
{
    return profile->overlap->samples_left_out;
}

void overlap_report(struct profile *profile)
{
    uint64_t count = profile->overlap->samples_left_out;
    AUTO_FREE char *text = text_format("left out %s sample%s of processes that another run was "
                                       "sampling at the same time, so that their time counts once",
                                       format_count(count).text, count == 1 ? "" : "s");

    if (count)
        profile_add_note(profile, "", 0, text);
    if (profile->overlap->counts_twice)
        profile_add_note(profile, "", 0,
                         "some time counts twice: two runs sampled a process at the same time, and "
                         "were thinned in different stores");
}
