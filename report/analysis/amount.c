#include "report/analysis/amount.h"

#include <math.h>
#include <string.h>

#define DEVIATIONS 1.96

/*
 * At worst, a window's samples all have one stack, and a thinned sample has the largest block.
 * Unsampled time counts too, since it is in the whole that the variance is divided by.
 */
double sample_added_variance(const struct profile *profile, const struct profile_sample *sample)
{
    const struct profile_sampling *sampling = &profile->samplings.items[sample->sampling];

    if (sample->kind != SAMPLE_USED)
        return 0;

    double weight = (double)sample->weight, period = (double)sampling->period;
    double skipped = MAX(weight - (double)sample->count * period, 0);

    return weight * period * (double)(MAX(sampling->window_samples, 1) - 1) +
           skipped * (double)sampling->largest_block;
}

struct amount amount_of(const struct view *view, const struct profile_sample *sample)
{
    struct amount amount = {.count = sample->count,
                            .added_variance = sample_added_variance(view->profile, sample)};

    amount.weights[view_side(view, sample)] = sample->weight;
    return amount;
}

void amount_add(struct amount *sum, struct amount more)
{
    for (int side = 0; side < SIDES; side++)
        sum->weights[side] += more.weights[side];
    sum->count += more.count;
    sum->added_variance += more.added_variance;
}

uint64_t amount_weight(const struct view *view, struct amount amount)
{
    uint64_t weight = amount.weights[SIDE_MAIN];

    for (unsigned side = SIDE_OTHER; side < SIDES && view->time != VIEW_ON_CPU; side++)
        weight += amount.weights[side];
    return weight;
}

double amount_share(const struct view *view, struct amount part, struct amount whole)
{
    uint64_t all = amount_weight(view, whole);

    return all ? (double)amount_weight(view, part) / (double)all : 0;
}

uint64_t amount_share_samples(const struct view *view, struct amount whole, uint64_t count)
{
    double weight = (double)amount_weight(view, whole);

    if (!whole.added_variance || !count)
        return count;

    double samples = 1 / (1 / (double)count + whole.added_variance / (weight * weight));

    return (uint64_t)MIN(MAX(samples + 0.5, 1), 1e18);
}

/* Wilson's interval, which holds also for a row of one or two samples. */
double amount_margin(const struct view *view, struct amount part, struct amount whole)
{
    double share = amount_share(view, part, whole);
    double count = (double)MAX(amount_share_samples(view, whole, whole.count), 1);
    double widening = DEVIATIONS * DEVIATIONS / count;

    return sqrt(widening * share * (1 - share) + widening * widening / 4) / (1 + widening);
}

int amount_order(const struct view *view, struct amount one, struct amount other)
{
    return COMPARE(amount_weight(view, other), amount_weight(view, one))
               ?: COMPARE(other.weights[SIDE_OTHER], one.weights[SIDE_OTHER]);
}

/* Every wait ends in the scheduler, so it is charged to the code that entered the kernel. */
uint32_t owning_stack(const struct profile *profile, enum sample_kind kind, uint32_t stack)
{
    if (kind >= SAMPLE_BLOCKED)
        for (uint32_t at = stack; at >= STACK_FIRST; at = profile->stacks.items[at].caller)
            if (!profile->functions.items[profile_frame_of(profile, at)->function].kind->is_kernel)
                return at;
    return stack;
}

struct code code_of(struct profile *profile, uint32_t stack, unsigned fields)
{
    const struct profile_frame *frame = profile_frame_of(profile, stack);
    const struct profile_function *function = &profile->functions.items[frame->function];

    return (struct code){
        .function =
            fields & FIELD_FUNCTION ? profile_function_name(profile, frame->function) : NULL,
        .module = function->module_name,
        .file = fields & FIELD_LINE ? frame->file : NULL,
        .line = fields & FIELD_LINE ? frame->line : 0,
        .kind = function->kind,
    };
}

int name_order(const char *one, const char *other)
{
    return one == other ? 0 : strcmp(one ?: "", other ?: "");
}

int code_order(const struct code *one, const struct code *other)
{
    int order = name_order(one->function, other->function);

    order = order ?: name_order(one->module, other->module);
    order = order ?: name_order(one->file, other->file);
    return order ?: COMPARE(one->line, other->line);
}
