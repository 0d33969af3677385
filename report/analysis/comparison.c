#include "report/analysis/comparison.h"

#include "common/intern.h"
#include "common/text.h"
#include "report/profile/unsampled.h"

#include <math.h>
#include <string.h>

#define LEAST_GAIN 0.01 /* of the base as a whole, for a row to be over a limit */
#define ROWS_NAMED 3

struct matching {
    struct comparison comparison;
    struct intern keys;
};

static void append_text(struct buffer *key, const char *text)
{
    buffer_append(key, text ?: "", strlen(text ?: "") + 1);
}

/* The two profiles have their own copies of texts, so the key is the texts themselves. */
static struct row_change *change_for(struct matching *matching, struct owner owner,
                                     struct code code)
{
    const char *texts[] = {owner.guest,   owner.process, owner.thread,
                           code.function, code.module,   code.file};
    AUTO(buffer) struct buffer key = {0};

    TABLE_EACH (text, texts)
        append_text(&key, *text);
    TABLE_EACH (label, owner.labels)
        append_text(&key, *label);
    buffer_append(&key, &code.line, sizeof(code.line));

    uint32_t number = intern_add(&matching->keys, key.bytes, key.size, NULL);

    if (number >= matching->comparison.changes.count)
        ARRAY_PUSH(&matching->comparison.changes,
                   (struct row_change){.owner = owner, .code = code});
    return &matching->comparison.changes.items[number];
}

static int by_run(const void *one, const void *other)
{
    return COMPARE(((const struct aggregate_group *)one)->owner.run,
                   ((const struct aggregate_group *)other)->owner.run);
}

static void add_side(struct matching *matching, struct view view, enum comparison_side at)
{
    const struct basis_side *side = &matching->comparison.basis.sides[at];

    view.key.fields |= side->runs ? FIELD_RUN : 0;

    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&view);

    ARRAY_SORT(&aggregate.groups, by_run);
    ARRAY_EACH (group, &aggregate.groups) {
        struct owner owner = group->owner;

        owner.guest = view.key.fields & FIELD_PROCESS ? NULL : owner.guest;
        owner.process_start = owner.pid = owner.tid = owner.run = 0;
        if (!(view.key.fields & CODE_FIELDS))
            ARRAY_PUSH(&group->rows,
                       (struct aggregate_row){.self = group->amount, .total = group->amount});
        ARRAY_EACH (row, &group->rows) {
            struct row_change *change = change_for(matching, owner, row->code);

            amount_add(&change->self[at], row->self);
            amount_add(&change->total[at], row->total);
            run_sums_add(&change->self_sums[at], side, group->owner.run,
                         (double)amount_weight(&view, row->self));
            run_sums_add(&change->total_sums[at], side, group->owner.run,
                         (double)amount_weight(&view, row->total));
        }
    }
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

static int by_shift(const void *one, const void *other)
{
    const struct row_change *a = one, *b = other;

    TABLE_EACH (key, change_ranking) {
        int order = COMPARE(key->value(b), key->value(a));

        if (order)
            return order;
    }
    return owner_order(&a->owner, &b->owner) ?: code_order(&a->code, &b->code);
}

/* Gains come before losses, and both before noise. */
static int standing(struct gain gain)
{
    return gain.is_noise ? 0 : gain_size(gain) > 0 ? 2 : 1;
}

static int by_gain(const void *one, const void *other)
{
    const struct row_change *a = one, *b = other;
    int order = COMPARE(standing(b->self_gain), standing(a->self_gain));

    order = order ?: COMPARE(fabs(gain_size(b->self_gain)), fabs(gain_size(a->self_gain)));
    order = order ?: COMPARE(gain_size(b->total_gain), gain_size(a->total_gain));
    return order ?: owner_order(&a->owner, &b->owner) ?: code_order(&a->code, &b->code);
}

static double share_of(const struct basis *basis, const struct run_sums *sums,
                       enum comparison_side at)
{
    return basis->sides[at].weight ? sums[at].weight / basis->sides[at].weight : 0;
}

/* The rows that chance could lift over a limit. A function's self time and total are much alike. */
static size_t count_rivals(const struct comparison *comparison)
{
    size_t count = 0;

    ARRAY_EACH (change, &comparison->changes)
        count += share_of(&comparison->basis, change->self_sums, COMPARISON_CURRENT) >= LEAST_GAIN;
    return count;
}

static void judge(const struct basis *basis, struct row_change *change, size_t rival_count)
{
    double before = share_of(basis, change->self_sums, COMPARISON_BASE);
    double after = share_of(basis, change->self_sums, COMPARISON_CURRENT);

    change->self_gain = basis_row_gain(basis, change->self_sums, rival_count);
    change->total_gain = basis_row_gain(basis, change->total_sums, rival_count);
    change->shift = after - before;
    change->total_shift = share_of(basis, change->total_sums, COMPARISON_CURRENT) -
                          share_of(basis, change->total_sums, COMPARISON_BASE);
    change->is_noise = shift_is_noise(before, basis->sides[COMPARISON_BASE].share_samples, after,
                                      basis->sides[COMPARISON_CURRENT].share_samples);
}

struct view comparison_view(const struct view *view)
{
    struct view judged = *view;

    if (view->shape != SHAPE_TABLE)
        judged.key = (struct key){.fields = FIELD_FUNCTION | FIELD_MODULE};
    return judged;
}

struct comparison comparison_of(const struct view *view)
{
    struct matching matching = {.comparison.basis = basis_of(view)};
    struct comparison *comparison = &matching.comparison;

    add_side(&matching, view_of_base(view), COMPARISON_BASE);
    add_side(&matching, *view, COMPARISON_CURRENT);
    comparison->whole = basis_whole_gain(&comparison->basis);

    size_t rival_count = count_rivals(comparison);

    ARRAY_EACH (change, &comparison->changes)
        judge(&comparison->basis, change, rival_count);
    ARRAY_SORT(&comparison->changes, comparison->basis.kind == BASIS_SHARES ? by_shift : by_gain);
    intern_release(&matching.keys);
    return *comparison;
}

void comparison_release(struct comparison *comparison)
{
    basis_release(&comparison->basis);
    ARRAY_RELEASE(&comparison->changes);
}

static bool gain_exceeds_limit(const struct view *view, const struct comparison *comparison,
                               struct gain gain)
{
    double explained = gain.values[COMPARISON_BASE] * basis_steal_factor(&comparison->basis);

    return view->has_limit && !gain.is_noise &&
           gain.values[COMPARISON_CURRENT] > explained * (1 + view->limit) &&
           gain_size(gain) >=
               MIN(LEAST_GAIN, view->limit) * comparison->whole.values[COMPARISON_BASE];
}

/* Unsampled time gets its rows all at once, as it passes their threshold. */
bool change_exceeds_limit(const struct view *view, const struct comparison *comparison,
                          const struct row_change *change)
{
    return !text_equal(change->code.module ?: "", UNSAMPLED_MODULE) &&
           (gain_exceeds_limit(view, comparison, change->self_gain) ||
            gain_exceeds_limit(view, comparison, change->total_gain));
}

struct number_text gain_growth_text(struct gain gain)
{
    struct number_text text = {"new"};

    if (gain.values[COMPARISON_BASE] > 0 || !gain.values[COMPARISON_CURRENT])
        snprintf(text.text, sizeof(text.text), "%+.1f%%",
                 gain_size(gain) ? 100 * gain_size(gain) / gain.values[COMPARISON_BASE] : 0);
    return text;
}

static void name_rows_over_limit(const struct view *view, const struct comparison *comparison,
                                 struct buffer *names)
{
    size_t count = 0;

    ARRAY_EACH (change, &comparison->changes) {
        if (!change_exceeds_limit(view, comparison, change) || count++ >= ROWS_NAMED)
            continue;

        AUTO_FREE char *title = owner_title(&view->key, &change->owner, NULL);
        bool is_self = gain_exceeds_limit(view, comparison, change->self_gain);

        buffer_printf(names, "%s%s (%s)", names->size ? ", " : "",
                      change->code.function ?: change->code.module ?: title,
                      gain_growth_text(is_self ? change->self_gain : change->total_gain).text);
    }
    if (count > ROWS_NAMED)
        buffer_printf(names, " and %zu more", count - ROWS_NAMED);
}

char *comparison_verdict(const struct view *view, const struct comparison *comparison)
{
    AUTO(buffer) struct buffer names = {0};
    struct view by_function = *view;

    if (gain_exceeds_limit(view, comparison, comparison->whole))
        buffer_printf(&names, "the total (%s)", gain_growth_text(comparison->whole).text);
    name_rows_over_limit(view, comparison, &names);
    by_function.key = (struct key){.fields = FIELD_FUNCTION | FIELD_MODULE};
    if (view->has_limit && !names.size && view->key.fields != by_function.key.fields) {
        AUTO(comparison) struct comparison functions = comparison_of(&by_function);

        name_rows_over_limit(&by_function, &functions, &names);
    }
    return names.size
               ? text_format("over the limit of %g%%: %s", 100 * view->limit, buffer_text(&names))
               : NULL;
}
