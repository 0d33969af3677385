#include "common/text.h"
#include "report/analysis/comparison.h"
#include "report/profile/timestamp.h"
#include "report/text/comparison_columns.h"

#include <math.h>

#define ROWS_SHOWN 15
#define NOISY_ROWS_SHOWN 5
#define TOTAL_ROWS_SHOWN 6

/* "CPU time", "cores in use" and their like. */
static char *measure_text(const struct view *view, enum basis_kind kind)
{
    const char *event = view->time == VIEW_ON_CPU ? view->profile->counted_event : NULL;
    const char *time = view->time == VIEW_ON_CPU ? "CPU time"
                       : view->time == VIEW_WALL ? "wall time"
                                                 : "waiting time";

    if (kind == BASIS_TIME)
        return text_format("%s for each run", event ?: time);
    if (kind == BASIS_SHARES)
        return text_format("shares of %s", event ?: time);
    if (event)
        return text_format("%s a second", event);
    return text_copy(view->time == VIEW_ON_CPU ? "cores in use"
                     : view->time == VIEW_WALL ? "threads alive, on average"
                                               : "threads waiting, on average");
}

static void print_measure(const struct printing *printing, const struct basis *basis)
{
    const struct basis_side *sides = basis->sides;
    const struct profile *base = printing->view->base;
    AUTO_FREE char *measure = measure_text(printing->view, basis->kind);
    bool is_fleet =
        basis->kind == BASIS_CORES && MAX(sides[0].extent / MAX(sides[0].elapsed, 1),
                                          sides[1].extent / MAX(sides[1].elapsed, 1)) > 1.5;
    AUTO_FREE char *when =
        text_format(" in %s, from %s", format_duration(base->end - base->start).text,
                    timestamp_span_text(base->start, base->end).text);

    page_paragraph(&printing->page, "Base", STYLE_PLAIN, "%s samples%s",
                   format_count(sides[COMPARISON_BASE].whole.count).text,
                   profile_lacks_duration(base) ? "" : when);
    page_paragraph(&printing->page, "Compared", STYLE_PLAIN,
                   "%s%s, over %s run%s of the base and %s now", measure,
                   is_fleet ? " by each guest" : "",
                   format_count(sides[COMPARISON_BASE].run_count).text,
                   sides[COMPARISON_BASE].run_count == 1 ? "" : "s",
                   format_count(sides[COMPARISON_CURRENT].run_count).text);
}

static void print_totals(const struct printing *printing, const struct comparison *comparison)
{
    const struct view *view = printing->view;
    const struct basis *basis = &comparison->basis;
    const struct basis_side *base = &basis->sides[COMPARISON_BASE], *now = base + 1;
    bool is_of_shares = basis->kind == BASIS_SHARES;
    struct gain whole =
        is_of_shares ? (struct gain){{base->weight, now->weight}, false} : comparison->whole;
    enum basis_kind kind = is_of_shares ? BASIS_TIME : basis->kind;

    print_measure(printing, basis);
    if (basis_units_differ(view))
        page_paragraph(&printing->page, "In all", STYLE_PLAIN,
                       "not comparable: the base measured %s",
                       view->base->counted_event ?: "CPU time");
    else
        page_paragraph(&printing->page, "In all", STYLE_STRONG, "from %s to %s%s (%s)%s",
                       format_value(view, kind, whole.values[COMPARISON_BASE]).text,
                       format_value(view, kind, whole.values[COMPARISON_CURRENT]).text,
                       value_unit(view, kind), gain_growth_text(whole).text,
                       whole.is_noise ? ", within noise" : "");
    if (!basis_lacks_duration(view))
        page_paragraph(&printing->page, "Elapsed", STYLE_PLAIN, "from %s to %s (%s)",
                       format_duration((uint64_t)base->elapsed).text,
                       format_duration((uint64_t)now->elapsed).text,
                       gain_growth_text((struct gain){{base->elapsed, now->elapsed}, false}).text);
    if (base->stolen_share >= 0 && now->stolen_share >= 0)
        page_paragraph(&printing->page, "Stolen", STYLE_PLAIN, "from %s to %s",
                       format_share(base->stolen_share).text, format_share(now->stolen_share).text);
    if (!is_of_shares && !basis_has_spread(basis))
        page_paragraph(&printing->page, "Noise", STYLE_WARNING,
                       "of sampling only: a single pair cannot show the spread between runs; "
                       "'record --repeat 5' does");
}

static void print_verdict(const struct printing *printing, const struct view *judged,
                          const struct comparison *comparison)
{
    AUTO_FREE char *verdict = comparison_verdict(judged, comparison);

    if (verdict)
        page_paragraph(&printing->page, "Failed", STYLE_WARNING, "%s", verdict);
    else if (judged->has_limit)
        page_paragraph(&printing->page, "Passed", STYLE_PLAIN,
                       "nothing grew by more than %g%%, beyond noise and steal time",
                       100 * judged->limit);
}

static bool shows_stolen(const struct printing *printing)
{
    return printing->side_count > 1 && printing->view->time == VIEW_ON_CPU;
}

static void print_changes(const struct printing *printing, enum basis_kind kind,
                          const struct row_change *const *changes, size_t count, bool is_total)
{
    AUTO(table) struct table table = {0};

    add_gain_columns(&table, kind);
    if (shows_stolen(printing)) {
        table_add_column(&table, "Stolen", COLUMN_NUMBER, 0);
        table_make_optional(&table);
    }
    add_owner_columns(&table, printing, false);
    add_code_columns(&table, printing->fields);
    for (size_t i = 0; i < count; i++) {
        const struct row_change *change = changes[i];
        const struct amount *amounts = is_total ? change->total : change->self;

        add_gain_cells(&table, printing->view, kind,
                       is_total ? change->total_gain : change->self_gain, amounts);
        if (shows_stolen(printing))
            add_weight_cell(&table, printing->view, amounts[COMPARISON_CURRENT].weights[SIDE_OTHER],
                            SIDE_OTHER);
        add_owner_cells(&table, printing, &change->owner, false);
        add_code_cells(&table, printing->fields, "", &change->code);
    }
    table_print(&table, &printing->page);
}

typedef ARRAY(const struct row_change *) change_list;

static void print_self_changes(const struct printing *printing, const struct comparison *comparison)
{
    enum basis_kind kind = comparison->basis.kind;
    AUTO(array) change_list changes = {0};
    size_t real = 0;

    /* A function that only ever called others has nothing to show here. */
    ARRAY_EACH (change, &comparison->changes) {
        real += !change->self_gain.is_noise;
        if (change->self_sums[COMPARISON_BASE].weight ||
            change->self_sums[COMPARISON_CURRENT].weight)
            ARRAY_PUSH(&changes, change);
    }

    size_t count =
        MIN(changes.count, printing->view->row_limit ?: MIN(real + NOISY_ROWS_SHOWN, ROWS_SHOWN));
    const char *heading = kind == BASIS_SHARES ? "Changes of share, in percentage points"
                          : printing->fields & CODE_FIELDS ? "By self time"
                                                           : "Changes";

    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s",
                   real                   ? heading
                   : kind == BASIS_SHARES ? "No share changed by more than sampling noise"
                                          : "No row changed by more than noise");
    print_changes(printing, kind, changes.items, count, false);
    print_left_out(printing, changes.count - count, count < real ? "more" : "more within noise");
}

/* Every caller of a handler gains what the handler did, but the handler has changed the most. */
static double distinctness(const struct row_change *change)
{
    struct gain gain = change->total_gain;

    return gain_size(gain) * gain_size(gain) /
           (gain.values[COMPARISON_BASE] + gain.values[COMPARISON_CURRENT]);
}

static int by_distinctness(const void *one, const void *other)
{
    const struct row_change *a = *(const struct row_change *const *)one,
                            *b = *(const struct row_change *const *)other;

    return COMPARE(distinctness(b), distinctness(a)) ?: COMPARE(a, b);
}

static int by_total_gain(const void *one, const void *other)
{
    const struct row_change *a = *(const struct row_change *const *)one,
                            *b = *(const struct row_change *const *)other;

    return COMPARE(gain_size(b->total_gain), gain_size(a->total_gain))
               ?: by_distinctness(one, other);
}

static void print_total_changes(const struct printing *printing,
                                const struct comparison *comparison)
{
    AUTO(array) change_list changes = {0};

    /* One that changed only in itself is in the first table. */
    ARRAY_EACH (change, &comparison->changes)
        if (!change->total_gain.is_noise &&
            fabs(gain_size(change->total_gain) - gain_size(change->self_gain)) >
                fabs(gain_size(change->total_gain)) / 10)
            ARRAY_PUSH(&changes, change);
    if (!changes.count)
        return;
    ARRAY_SORT(&changes, by_distinctness);
    changes.count = MIN(changes.count, printing->view->row_limit ?: TOTAL_ROWS_SHOWN);
    ARRAY_SORT(&changes, by_total_gain);
    putc('\n', printing->page.out);
    page_paragraph(&printing->page, NULL, STYLE_STRONG, "By total time, with what each called");
    print_changes(printing, comparison->basis.kind, changes.items, changes.count, true);
}

void print_comparison(const struct printing *printing)
{
    struct view judged = comparison_view(printing->view);
    AUTO(comparison) struct comparison comparison = comparison_of(&judged);

    print_totals(printing, &comparison);
    print_verdict(printing, &judged, &comparison);
    putc('\n', printing->page.out);
    if (printing->view->shape != SHAPE_TABLE) {
        print_call_tree(printing, &comparison.basis);
        return;
    }
    print_self_changes(printing, &comparison);
    print_total_changes(printing, &comparison);
}
