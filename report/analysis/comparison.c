#include "report/analysis/comparison.h"

#include "common/intern.h"
#include "report/analysis/function_stack.h"
#include "report/analysis/overview.h"
#include "report/profile/unsampled.h"

#include <math.h>
#include <string.h>

/*
 * Whether chance explains two shares, each from 0 to 1 of so many samples in all: the
 * two-proportion z-test, with Yates's correction for rows of a few samples.
 */
static bool shift_is_noise(double share_before, uint64_t samples_before, double share_after,
                           uint64_t samples_after)
{
    double before = (double)samples_before, after = (double)samples_after;

    if (!samples_before || !samples_after)
        return true;

    double pooled = (share_before * before + share_after * after) / (before + after);
    double grain = 1 / before + 1 / after;

    return fabs(share_after - share_before) - grain / 2 <=
           SIGNIFICANCE * sqrt(MAX(pooled * (1 - pooled), 0) * grain);
}

struct matching {
    struct comparison comparison;
    struct intern keys;
};

/* The two profiles have their own copies of texts, so the key is the texts themselves. */
static struct row_change *change_for(struct matching *matching, struct owner owner,
                                     struct code code)
{
    const char *texts[] = {owner.label,   owner.guest, owner.process, owner.thread,
                           code.function, code.module, code.file};
    AUTO(buffer) struct buffer key = {0};

    TABLE_EACH (text, texts)
        buffer_append(&key, *text ?: "", strlen(*text ?: "") + 1);
    buffer_append(&key, &code.line, sizeof(code.line));

    uint32_t number = intern_add(&matching->keys, key.bytes, key.size, NULL);

    if (number >= matching->comparison.changes.count)
        ARRAY_PUSH(&matching->comparison.changes,
                   (struct row_change){.owner = owner, .code = code});
    return &matching->comparison.changes.items[number];
}

static void add_side(struct matching *matching, const struct view *view, enum comparison_side side)
{
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(view);

    matching->comparison.whole[side] = aggregate.amount;
    ARRAY_EACH (group, &aggregate.groups) {
        struct owner owner = {
            .label = group->owner.label,
            .guest = view->key.fields == FIELD_GUEST ? group->owner.guest : NULL,
            .process = group->owner.process,
            .thread = group->owner.thread,
        };

        if (!(view->key.fields & CODE_FIELDS))
            amount_add(&change_for(matching, owner, (struct code){0})->self[side], group->amount);
        ARRAY_EACH (row, &group->rows) {
            struct row_change *change = change_for(matching, owner, row->code);

            amount_add(&change->self[side], row->self);
            amount_add(&change->total[side], row->total);
        }
    }
}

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

static double is_significant(const struct row_change *change)
{
    return !change->is_noise;
}

/* Rounded, so that a fall and a rise of the same size tie, and the rise comes first. */
static double shift_size(const struct row_change *change)
{
    return (float)fabs(change->shift);
}

static double signed_shift(const struct row_change *change)
{
    return change->shift;
}

static double total_shift_size(const struct row_change *change)
{
    return fabs(change->total_shift);
}

const struct rank_key change_ranking[] = {
    {"is_significant", is_significant},
    {"size", shift_size},
    {"change", signed_shift},
    {"total_size", total_shift_size},
};

static int by_rank(const void *one, const void *other)
{
    const struct row_change *a = one, *b = other;

    TABLE_EACH (key, change_ranking) {
        int order = COMPARE(key->value(b), key->value(a));

        if (order)
            return order;
    }
    return owner_order(&a->owner, &b->owner) ?: code_order(&a->code, &b->code);
}

struct comparison comparison_of(const struct view *view)
{
    struct matching matching = {0};
    const struct amount *whole = matching.comparison.whole;
    struct view base = view_of_base(view);
    uint64_t samples[COMPARISON_SIDES] = {effective_samples(&base), effective_samples(view)};

    add_side(&matching, &base, COMPARISON_BASE);
    add_side(&matching, view, COMPARISON_CURRENT);
    ARRAY_EACH (change, &matching.comparison.changes) {
        double before = amount_share(view, change->self[COMPARISON_BASE], whole[COMPARISON_BASE]);
        double after =
            amount_share(view, change->self[COMPARISON_CURRENT], whole[COMPARISON_CURRENT]);

        change->shift = after - before;
        change->total_shift =
            amount_share(view, change->total[COMPARISON_CURRENT], whole[COMPARISON_CURRENT]) -
            amount_share(view, change->total[COMPARISON_BASE], whole[COMPARISON_BASE]);
        change->is_noise =
            shift_is_noise(before, samples[COMPARISON_BASE], after, samples[COMPARISON_CURRENT]);
    }
    ARRAY_SORT(&matching.comparison.changes, by_rank);
    intern_release(&matching.keys);
    return matching.comparison;
}

void comparison_release(struct comparison *comparison)
{
    ARRAY_RELEASE(&comparison->changes);
}
