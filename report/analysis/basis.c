#include "report/analysis/basis.h"

#include "common/intern.h"
#include "common/text.h"
#include "report/analysis/function_stack.h"
#include "report/analysis/overview.h"
#include "report/profile/unsampled.h"

#include <math.h>
#include <string.h>

/* Of a false alarm: for the whole, and for all the rows together. */
#define WHOLE_CHANCE 0.01
#define ROW_CHANCE 0.002

/*
 * Kish's effective sample size: where a few long waits make up most of the time, it is small.
 * Sources sum their samples more or less finely, so it is taken over groups that all of them can
 * give, the page's tracks too: one for each thread, kind and stack of functions.
 */
static uint64_t effective_samples(const struct view *view)
{
    const struct profile *profile = view->profile;
    AUTO(function_stacks) struct function_stacks stacks = function_stacks_of(profile);
    AUTO(intern) struct intern keys = {0};
    AUTO_FREE struct amount *groups = allocate(profile->samples.count, sizeof(*groups));
    double sum = 0, squares = 0;

    ARRAY_EACH (sample, &profile->samples) {
        uint32_t key[] = {sample->thread, sample->kind, sample_sees_stolen(profile, sample),
                          stacks.numbers[sample->stack]};

        if (view_side(view, sample) < SIDES && !sample_is_unsampled(profile, sample))
            amount_add(&groups[intern_add(&keys, key, sizeof(key), NULL)], amount_of(view, sample));
    }
    for (size_t i = 0; i < keys.count; i++) {
        double weight = (double)amount_weight(view, groups[i]);

        sum += weight;
        squares += groups[i].count ? weight * weight / (double)groups[i].count : 0;
    }
    return squares > 0 ? (uint64_t)MIN(sum * sum / squares + 0.5, 1e18) : 0;
}

/* By number. One that has none of the processes asked for is a run of something else. */
static bool *find_counted_runs(const struct profile *profile)
{
    bool *counts = allocate(profile->runs.count + 1, sizeof(*counts));

    ARRAY_EACH (sample, &profile->samples)
        counts[profile->threads.items[sample->thread].run] = true;

    bool all_count = counts[0] || !filter_chooses_processes(profile->filter);

    for (size_t i = 0; i < profile->runs.count; i++)
        counts[i + 1] = (counts[i + 1] || all_count) &&
                        (profile->runs.items[i].duration > 0 || profile->runs.items[i].is_untimed);
    return counts;
}

struct run_kinds {
    bool has_command, has_span;
};

const char *const basis_kind_names[] = {[BASIS_AUTO] = "auto",
                                        [BASIS_TIME] = "time",
                                        [BASIS_CORES] = "cores",
                                        [BASIS_SHARES] = "shares"};

const char *const run_kind_names[] = {
    [RUN_UNTOLD] = "untold", [RUN_COMMAND] = "command", [RUN_SPAN] = "span"};

enum run_kind run_kind_of(const struct profile *profile, const struct profile_run *run)
{
    bool has_range = profile->filter->since || profile->filter->until;

    if (run->ends_command && (!has_range || (run->has_start && !run->is_cut)))
        return RUN_COMMAND;
    return run->tells_of_command || has_range ? RUN_SPAN : RUN_UNTOLD;
}

static struct run_kinds run_kinds_of(const struct view *view)
{
    const struct profile *profiles[] = {view->base, view->profile};
    struct run_kinds kinds = {0};

    TABLE_EACH (profile, profiles) {
        AUTO_FREE bool *counts = find_counted_runs(*profile);

        ARRAY_EACH (run, &(*profile)->runs) {
            if (!counts[1 + run - (*profile)->runs.items])
                continue;
            kinds.has_command |= run_kind_of(*profile, run) == RUN_COMMAND;
            kinds.has_span |= run_kind_of(*profile, run) == RUN_SPAN;
        }
    }
    return kinds;
}

bool profile_measures_cpu(const struct profile *profile)
{
    const char *event = profile->counted_event;

    return !event || text_equal(event, "samples") || text_starts_with(event, "cpu-clock") ||
           text_starts_with(event, "task-clock") || text_starts_with(event, "cycles") ||
           text_starts_with(event, "cpu-cycles") || strstr(event, "/cycles/");
}

bool basis_units_differ(const struct view *view)
{
    return view->time == VIEW_ON_CPU && view->profile->samples.count &&
           !text_equal(view->base->counted_event ?: "", view->profile->counted_event ?: "");
}

bool basis_lacks_duration(const struct view *view)
{
    return profile_lacks_duration(view->base) || profile_lacks_duration(view->profile);
}

static enum basis_kind choose_kind(const struct view *view)
{
    struct run_kinds kinds = run_kinds_of(view);

    if (basis_units_differ(view) || basis_lacks_duration(view))
        return BASIS_SHARES;
    return kinds.has_command && !kinds.has_span ? BASIS_TIME : BASIS_CORES;
}

bool basis_is_ambiguous(const struct view *view)
{
    struct run_kinds kinds = run_kinds_of(view);

    return !view->basis && kinds.has_command && kinds.has_span;
}

static void measure_runs(struct basis_side *side, const struct view *view, enum basis_kind kind)
{
    const struct profile *profile = view->profile;
    AUTO_FREE bool *counts = find_counted_runs(profile);
    double shortest = INFINITY, longest = 0;

    side->run_slots = profile->runs.count + 1;
    side->runs = allocate(side->run_slots, sizeof(*side->runs));
    ARRAY_EACH (sample, &profile->samples) {
        if (view_side(view, sample) >= SIDES)
            continue;
        amount_add(&side->whole, amount_of(view, sample));
        side->runs[profile->threads.items[sample->thread].run].weight +=
            (double)amount_weight(view, amount_of(view, sample));
    }
    side->weight = (double)amount_weight(view, side->whole);
    for (size_t i = 1; i < side->run_slots; i++) {
        double duration = (double)profile->runs.items[i - 1].duration;

        if (!counts[i])
            continue;
        side->run_count++;
        side->elapsed += duration;
        side->runs[i].extent = kind == BASIS_TIME ? 1 : duration;
        shortest = MIN(shortest, duration);
        longest = MAX(longest, duration);
    }

    /* An agent that was restarted has made two runs, but has repeated nothing. */
    bool are_repeats = kind == BASIS_TIME ? side->run_count >= 2
                                          : kind == BASIS_CORES && side->run_count >= 3 &&
                                                longest < 1.5 * shortest;

    if (counts[0] || !are_repeats)
        free(TAKE(side->runs));
}

static struct basis_side measure(const struct view *view, enum basis_kind kind)
{
    AUTO(overview) struct overview overview = overview_of(view);
    struct basis_side side = {.samples = effective_samples(view),
                              .stolen_share = overview.stolen_share};
    double covered = 0, guests = 0;

    measure_runs(&side, view, kind);
    side.share_samples = amount_share_samples(view, side.whole, side.samples);
    ARRAY_EACH (guest, &overview.guests) {
        if (!guest->sample_count && filter_chooses_processes(view->profile->filter))
            continue;
        covered += (double)guest->covered;
        guests += guest->covered > 0;
    }
    /* Runs in several guests, or at the same time in one, are no repeats of one thing. */
    if (kind != BASIS_TIME && (guests > 1 || side.elapsed > 1.05 * covered))
        free(TAKE(side.runs));
    side.extent = kind == BASIS_SHARES ? side.weight
                  : kind == BASIS_TIME ? (double)side.run_count
                                       : covered;
    side.extent = MAX(side.extent, 1);
    side.elapsed = kind == BASIS_TIME ? side.elapsed / side.extent : covered / MAX(guests, 1);
    if (overview.steal_source != STEAL_SOURCE_TICKS || view->time != VIEW_ON_CPU)
        side.hidden_stolen_share = MAX(overview.stolen_share, 0);
    return side;
}

struct basis basis_of(const struct view *view)
{
    struct view base = view_of_base(view);
    enum basis_kind kind = view->basis ?: choose_kind(view);

    return (struct basis){kind, {measure(&base, kind), measure(view, kind)}};
}

void basis_release(struct basis *basis)
{
    TABLE_EACH (side, basis->sides)
        free(TAKE(side->runs));
}

bool basis_has_spread(const struct basis *basis)
{
    return basis->sides[COMPARISON_BASE].runs || basis->sides[COMPARISON_CURRENT].runs;
}

double basis_scale(const struct basis *basis)
{
    return basis->sides[COMPARISON_CURRENT].extent / basis->sides[COMPARISON_BASE].extent;
}

/* A service that is always busy gets more cores when less is stolen from it. */
double basis_steal_factor(const struct basis *basis)
{
    const struct basis_side *base = &basis->sides[COMPARISON_BASE], *now = base + 1;
    double factor = 1 / MAX(1 - now->hidden_stolen_share, 0.01);
    double regained = (1 - MAX(now->stolen_share, 0)) / MAX(1 - MAX(base->stolen_share, 0), 0.01);

    return basis->kind == BASIS_CORES ? factor * MAX(regained, 1) : factor;
}

void run_sums_add(struct run_sums *sums, const struct basis_side *side, uint32_t run, double weight)
{
    double earlier = run == sums->last_run ? sums->in_last_run : 0;

    sums->weight += weight;
    if (!side->runs)
        return;
    sums->squares += weight * (2 * earlier + weight);
    sums->by_extent += weight * side->runs[run].extent;
    sums->by_weight += weight * side->runs[run].weight;
    sums->in_last_run = earlier + weight;
    sums->last_run = run;
}

/* The ratio of two sums over the runs, with the variance that its residuals give. */
static struct run_mean mean_of(const struct basis_side *side, const struct run_sums *sums,
                               bool is_share)
{
    struct run_mean mean = {sums->weight / (is_share ? MAX(side->weight, 1) : side->extent), 0, 1};
    double total = 0, squares = 0, count = (double)side->run_count;

    if (!side->runs)
        return mean;
    for (size_t i = 0; i < side->run_slots; i++) {
        double divisor = is_share ? side->runs[i].weight : side->runs[i].extent;

        total += divisor;
        squares += divisor * divisor;
    }

    double ratio = sums->weight / MAX(total, 1);
    double residuals = sums->squares - 2 * ratio * (is_share ? sums->by_weight : sums->by_extent) +
                       ratio * ratio * squares;

    mean.variance = MAX(residuals, 0) * count / (count - 1) / MAX(total * total, 1);
    mean.run_count = side->run_count;
    return mean;
}

static double chance_of(const struct basis *basis, const struct run_sums sums[COMPARISON_SIDES],
                        bool is_share)
{
    return chance_between_runs(
        mean_of(&basis->sides[COMPARISON_BASE], &sums[COMPARISON_BASE], is_share),
        mean_of(&basis->sides[COMPARISON_CURRENT], &sums[COMPARISON_CURRENT], is_share));
}

static bool share_is_sampling_noise(const struct basis *basis, double before, double after)
{
    const struct basis_side *base = &basis->sides[COMPARISON_BASE], *now = base + 1;

    return shift_is_noise(before / MAX(base->weight, 1), base->share_samples,
                          after / MAX(now->weight, 1), now->share_samples);
}

/* Windows and thinning blur how the whole is shared out, but their weights keep to its size. */
static double added_variance(const struct basis_side *side, double weight)
{
    double added = 1 / (double)MAX(side->share_samples, 1) - 1 / (double)MAX(side->samples, 1);
    double share = MIN(weight / MAX(side->weight, 1), 1), whole = side->weight / side->extent;

    return whole * whole * added * MAX(share, added) * (1 - share);
}

/* Samples are taken to fall at random, so a count varies by its square root. */
static struct gain sampled_gain(const struct basis *basis, double before, double after)
{
    struct gain gain = {{before, after}, false};
    double variance = 0, grain = 0;

    for (enum comparison_side at = 0; at < COMPARISON_SIDES; at++) {
        const struct basis_side *side = &basis->sides[at];
        double one_sample = side->weight / (double)MAX(side->samples, 1) / side->extent;

        variance += added_variance(side, gain.values[at]);
        gain.values[at] /= side->extent;
        variance += MAX(gain.values[at], one_sample) * one_sample;
        grain += one_sample;
    }
    gain.is_noise = basis->kind == BASIS_SHARES
                        ? share_is_sampling_noise(basis, before, after)
                        : fabs(gain_size(gain)) - grain / 2 <= SIGNIFICANCE * sqrt(variance);
    return gain;
}

static struct gain pooled_gain(const struct basis *basis, const double weights[COMPARISON_SIDES])
{
    struct gain gain = sampled_gain(basis, weights[COMPARISON_BASE], weights[COMPARISON_CURRENT]);
    struct run_sums sums[COMPARISON_SIDES] = {0};

    for (enum comparison_side at = 0; at < COMPARISON_SIDES; at++) {
        const struct basis_side *side = &basis->sides[at];
        double share = weights[at] / MAX(side->weight, 1);

        for (size_t run = 0; side->runs && run < side->run_slots; run++)
            run_sums_add(&sums[at], side, run, share * side->runs[run].weight);
        sums[at].weight = weights[at];
    }
    gain.is_noise |= chance_of(basis, sums, false) > WHOLE_CHANCE;
    return gain;
}

struct gain gain_of_amounts(const struct view *view, const struct basis *basis,
                            struct amount before, struct amount after)
{
    return pooled_gain(
        basis, (double[]){(double)amount_weight(view, before), (double)amount_weight(view, after)});
}

struct gain basis_whole_gain(const struct basis *basis)
{
    return pooled_gain(basis, (double[]){basis->sides[COMPARISON_BASE].weight,
                                         basis->sides[COMPARISON_CURRENT].weight});
}

/*
 * A noisy machine slows all of a run alike, so a share is steadier than a time. Where the share
 * has surely moved the same way, the time needs no more proof than the whole does.
 */
struct gain basis_row_gain(const struct basis *basis, const struct run_sums sums[COMPARISON_SIDES],
                           size_t rival_count)
{
    double before = sums[COMPARISON_BASE].weight, after = sums[COMPARISON_CURRENT].weight;
    struct gain gain = sampled_gain(basis, before, after);
    double bar = ROW_CHANCE / (double)MAX(rival_count, 1);
    double shift = after * basis->sides[COMPARISON_BASE].weight -
                   before * basis->sides[COMPARISON_CURRENT].weight;

    if (gain.is_noise)
        return gain;

    bool has_moved = shift * gain_size(gain) > 0 &&
                     !share_is_sampling_noise(basis, before, after) &&
                     chance_of(basis, sums, true) <= bar;

    gain.is_noise = chance_of(basis, sums, false) > (has_moved ? 5 * WHOLE_CHANCE : bar);
    return gain;
}
