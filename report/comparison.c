#include "report/comparison.h"

#include "common/intern.h"

#include <math.h>
#include <string.h>

/* Standard errors. Two would call one row in twenty a change, and a report has hundreds. */
#define SIGNIFICANCE 3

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
static struct change *change_for(struct matching *matching, struct owner owner, struct code code)
{
    const char *texts[] = {owner.label,   owner.guest, owner.process, owner.thread,
                           code.function, code.module, code.file};
    AUTO(buffer) struct buffer key = {0};

    TABLE_EACH (text, texts)
        buffer_append(&key, *text ?: "", strlen(*text ?: "") + 1);
    buffer_append(&key, &code.line, sizeof(code.line));

    uint32_t number = intern_add(&matching->keys, key.bytes, key.size, NULL);

    if (number >= matching->comparison.changes.count)
        ARRAY_PUSH(&matching->comparison.changes, (struct change){.owner = owner, .code = code});
    return &matching->comparison.changes.items[number];
}

static void add_era(struct matching *matching, const struct view *view, enum era era)
{
    AUTO(tally) struct tally tally = tally_of(view);

    matching->comparison.whole[era] = tally.amount;
    ARRAY_EACH (group, &tally.groups) {
        struct owner owner = {
            .label = group->owner.label,
            .guest = view->key.fields == FIELD_GUEST ? group->owner.guest : NULL,
            .process = group->owner.process,
            .thread = group->owner.thread,
        };

        if (!(view->key.fields & CODE_FIELDS))
            amount_add(&change_for(matching, owner, (struct code){0})->self[era], group->amount);
        ARRAY_EACH (row, &group->rows) {
            struct change *change = change_for(matching, owner, row->code);

            amount_add(&change->self[era], row->self);
            amount_add(&change->total[era], row->total);
        }
    }
}

/* Kish's effective sample size: where a few long waits make up most of the time, it is small. */
static uint64_t effective_samples(const struct view *view)
{
    double sum = 0, squares = 0;

    ARRAY_EACH (sample, &view->profile->samples) {
        if (view_side(view, sample) >= SIDES || !sample->count)
            continue;

        double weight = (double)amount_weight(view, amount_of(view, sample));

        sum += weight;
        squares += weight * weight / (double)sample->count;
    }
    return squares > 0 ? (uint64_t)MIN(sum * sum / squares + 0.5, 1e18) : 0;
}

static int by_shift(const void *one, const void *other)
{
    const struct change *a = one, *b = other;
    int order = COMPARE(a->is_noise, b->is_noise);

    /* Rounded, so that a fall and a rise of the same size tie, and the rise comes first. */
    order = order ?: COMPARE((float)fabs(b->shift), (float)fabs(a->shift));
    order = order ?: COMPARE(b->shift, a->shift);
    order = order ?: COMPARE(fabs(b->total_shift), fabs(a->total_shift));
    order = order ?: owner_order(&a->owner, &b->owner);
    return order ?: code_order(&a->code, &b->code);
}

struct comparison comparison_of(const struct view *view)
{
    struct matching matching = {0};
    const struct amount *whole = matching.comparison.whole;
    struct view base = view_of_base(view);
    uint64_t samples[ERAS] = {effective_samples(&base), effective_samples(view)};

    add_era(&matching, &base, ERA_BEFORE);
    add_era(&matching, view, ERA_AFTER);
    ARRAY_EACH (change, &matching.comparison.changes) {
        double before = amount_share(view, change->self[ERA_BEFORE], whole[ERA_BEFORE]);
        double after = amount_share(view, change->self[ERA_AFTER], whole[ERA_AFTER]);

        change->shift = after - before;
        change->total_shift = amount_share(view, change->total[ERA_AFTER], whole[ERA_AFTER]) -
                              amount_share(view, change->total[ERA_BEFORE], whole[ERA_BEFORE]);
        change->is_noise = shift_is_noise(before, samples[ERA_BEFORE], after, samples[ERA_AFTER]);
    }
    ARRAY_SORT(&matching.comparison.changes, by_shift);
    intern_release(&matching.keys);
    return matching.comparison;
}

void comparison_release(struct comparison *comparison)
{
    ARRAY_RELEASE(&comparison->changes);
}
