#include "report/analysis/comparison.h"
#include "report/profile/timestamp.h"
#include "report/text/columns.h"

#include <math.h>

#define NOISY_ROWS_SHOWN 10

static const char *owner_title(struct key key)
{
    if (key.fields & FIELD_PROCESS)
        return "Process";
    return key.title ?: "Guest";
}

static void add_shift_cell(struct table *table, enum style style, double shift)
{
    char text[16] = "0.0";

    if (fabs(shift) >= 0.0005)
        snprintf(text, sizeof(text), "%+.1f", 100 * shift);
    table_add_cell(table, style, text);
}

static bool shows_stolen(const struct printing *printing)
{
    return printing->has_other_side && !printing->view->off_cpu;
}

static void add_columns(struct table *table, const struct printing *printing)
{
    static const char *const weights[] = {"Base", "Now", "Stolen"};
    struct key key = printing->view->key;

    table_add_column(table, "Change", COLUMN_NUMBER, SHARE_WIDTH);
    table_add_column(table, "", COLUMN_FIXED, 0);
    table_add_column(table, "Base", COLUMN_NUMBER, SHARE_WIDTH);
    table_add_column(table, "Now", COLUMN_NUMBER, SHARE_WIDTH);
    for (size_t i = 0; i < LENGTH(weights) - !shows_stolen(printing); i++) {
        table_add_column(table, weights[i], COLUMN_NUMBER, 0);
        table_make_optional(table);
    }
    if (key.fields & FIELD_THREAD)
        table_add_column(table, "Thread", COLUMN_NAME, 0);
    if (key.fields & ~CODE_FIELDS)
        table_add_column(table, owner_title(key), COLUMN_NAME, 0);
    add_code_columns(table, key.fields);
}

static void add_cells(struct table *table, const struct printing *printing,
                      const struct amount *whole, const struct row_change *change)
{
    const struct view *view = printing->view;
    const struct owner *owner = &change->owner;
    const char *name = owner->process ?: owner->guest ?: owner->label;
    enum style real = change->shift > 0 ? STYLE_WARNING : STYLE_BAR;

    add_shift_cell(table, change->is_noise ? STYLE_FAINT : real, change->shift);
    table_add_cell(table, STYLE_FAINT, change->is_noise ? "noise" : "");
    for (enum comparison_side side = 0; side < COMPARISON_SIDES; side++)
        table_add_cell(table, STYLE_PLAIN,
                       format_share(amount_share(view, change->self[side], whole[side])).text);
    for (enum comparison_side side = 0; side < COMPARISON_SIDES; side++)
        add_weight_cell(table, view, amount_weight(view, change->self[side]), SIDE_MAIN);
    if (shows_stolen(printing))
        add_weight_cell(table, view, change->self[COMPARISON_CURRENT].weights[SIDE_OTHER],
                        SIDE_OTHER);
    if (view->key.fields & FIELD_THREAD)
        table_add_cell(table, STYLE_PLAIN, owner->thread);
    if (view->key.fields & ~CODE_FIELDS)
        table_add_cell(table, STYLE_PLAIN, name ?: "(none)");
    add_code_cells(table, view->key.fields, "", &change->code);
}

static void print_totals(const struct printing *printing, const struct amount *whole)
{
    const struct view *view = printing->view;
    struct view base = view_of_base(view);
    AUTO(overview) struct overview overview = overview_of(&base);
    uint64_t before = amount_weight(view, whole[COMPARISON_BASE]);
    uint64_t after = amount_weight(view, whole[COMPARISON_CURRENT]);

    page_paragraph(&printing->page, "Base", STYLE_PLAIN, "%s samples in %s, from %s",
                   format_count(whole[COMPARISON_BASE].count).text,
                   format_duration(view->base->end - view->base->start).text,
                   timestamp_span_text(view->base->start, view->base->end).text);
    page_paragraph(&printing->page, "In all", STYLE_STRONG, "from %s to %s (%+.1f%%)",
                   format_weight(view, before, SIDE_MAIN).text,
                   format_weight(view, after, SIDE_MAIN).text,
                   100 * ((double)after / (double)MAX(before, 1) - 1));
    if (overview.stolen_share >= 0 && printing->overview->stolen_share >= 0)
        page_paragraph(&printing->page, "Stolen", STYLE_PLAIN, "from %s to %s",
                       format_share(overview.stolen_share).text,
                       format_share(printing->overview->stolen_share).text);
    putc('\n', printing->page.out);
}

void print_comparison(const struct printing *printing)
{
    const struct view *view = printing->view;
    AUTO(comparison) struct comparison comparison = comparison_of(view);
    AUTO(table) struct table table = {0};
    size_t real = 0, kept = 0;

    /* The table is of self time, so a function that only ever called others has nothing to show. */
    ARRAY_EACH (change, &comparison.changes) {
        real += !change->is_noise;
        if (change->self[COMPARISON_BASE].count || change->self[COMPARISON_CURRENT].count)
            comparison.changes.items[kept++] = *change;
    }
    comparison.changes.count = kept;

    size_t count = MIN(comparison.changes.count,
                       view->row_limit ?: MIN(real + NOISY_ROWS_SHOWN, ROWS_IN_ONE_TABLE));

    print_totals(printing, comparison.whole);
    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s",
                   real ? "Changes of share, in percentage points"
                        : "No share changed by more than sampling noise");
    add_columns(&table, printing);
    for (size_t i = 0; i < count; i++)
        add_cells(&table, printing, comparison.whole, &comparison.changes.items[i]);
    table_print(&table, &printing->page);
    if (count < comparison.changes.count)
        page_paragraph(&printing->page, NULL, STYLE_FAINT,
                       "  and %s more%s; --limit all shows them",
                       format_count(comparison.changes.count - count).text,
                       count < real ? "" : " within noise");
}
