#include "report/analysis/comparison.h"
#include "report/profile/timestamp.h"
#include "report/text/columns.h"

#include <math.h>

#define NOISY_ROWS_SHOWN 10

static const char *owner_title(struct key key)
{
    if (key.fields & FIELD_PROCESS)
        return "Process";
    return key.label ?: key.fields & FIELD_HOST ? "Host" : "Guest";
}

static void add_shift_cell(struct grid *grid, enum style style, double shift)
{
    char text[16] = "0.0";

    if (fabs(shift) >= 0.0005)
        snprintf(text, sizeof(text), "%+.1f", 100 * shift);
    grid_add_cell(grid, style, text);
}

static bool shows_stolen(const struct printing *printing)
{
    return printing->has_other_side && !printing->view->off_cpu;
}

static void add_columns(struct grid *grid, const struct printing *printing)
{
    static const char *const weights[] = {"Base", "Now", "Stolen"};
    struct key key = printing->view->key;

    grid_add_column(grid, "Change", COLUMN_NUMBER, SHARE_WIDTH);
    grid_add_column(grid, "", COLUMN_FIXED, 0);
    grid_add_column(grid, "Base", COLUMN_NUMBER, SHARE_WIDTH);
    grid_add_column(grid, "Now", COLUMN_NUMBER, SHARE_WIDTH);
    for (size_t i = 0; i < LENGTH(weights) - !shows_stolen(printing); i++) {
        grid_add_column(grid, weights[i], COLUMN_NUMBER, 0);
        grid_make_optional(grid);
    }
    if (key.fields & FIELD_THREAD)
        grid_add_column(grid, "Thread", COLUMN_NAME, 0);
    if (key.fields & ~CODE_FIELDS)
        grid_add_column(grid, owner_title(key), COLUMN_NAME, 0);
    add_code_columns(grid, key.fields);
}

static void add_cells(struct grid *grid, const struct printing *printing,
                      const struct amount *whole, const struct change *change)
{
    const struct view *view = printing->view;
    const struct owner *owner = &change->owner;
    const char *name = owner->process ?: owner->guest ?: owner->label;
    enum style real = change->shift > 0 ? STYLE_WARNING : STYLE_BAR;

    add_shift_cell(grid, change->is_noise ? STYLE_FAINT : real, change->shift);
    grid_add_cell(grid, STYLE_FAINT, change->is_noise ? "noise" : "");
    for (enum comparison_side side = 0; side < COMPARISON_SIDES; side++)
        grid_add_cell(grid, STYLE_PLAIN,
                      figure_share(amount_share(view, change->self[side], whole[side])).text);
    for (enum comparison_side side = 0; side < COMPARISON_SIDES; side++)
        add_weight_cell(grid, view, amount_weight(view, change->self[side]), SIDE_MAIN);
    if (shows_stolen(printing))
        add_weight_cell(grid, view, change->self[COMPARISON_CURRENT].weights[SIDE_OTHER],
                        SIDE_OTHER);
    if (view->key.fields & FIELD_THREAD)
        grid_add_cell(grid, STYLE_PLAIN, owner->thread);
    if (view->key.fields & ~CODE_FIELDS)
        grid_add_cell(grid, STYLE_PLAIN, name ?: "(none)");
    add_code_cells(grid, view->key.fields, "", &change->code);
}

static void print_totals(const struct printing *printing, const struct amount *whole)
{
    const struct view *view = printing->view;
    struct view base = view_of_base(view);
    AUTO(overview) struct overview overview = overview_of(&base);
    uint64_t before = amount_weight(view, whole[COMPARISON_BASE]);
    uint64_t after = amount_weight(view, whole[COMPARISON_CURRENT]);

    page_paragraph(&printing->page, "Base", STYLE_PLAIN, "%s samples in %s, from %s",
                   figure_count(whole[COMPARISON_BASE].count).text,
                   figure_duration(view->base->end - view->base->start).text,
                   moment_span_text(view->base->start, view->base->end).text);
    page_paragraph(&printing->page, "In all", STYLE_STRONG, "from %s to %s (%+.1f%%)",
                   weight_figure(view, before, SIDE_MAIN).text,
                   weight_figure(view, after, SIDE_MAIN).text,
                   100 * ((double)after / (double)MAX(before, 1) - 1));
    if (overview.stolen_share >= 0 && printing->overview->stolen_share >= 0)
        page_paragraph(&printing->page, "Stolen", STYLE_PLAIN, "from %s to %s",
                       figure_share(overview.stolen_share).text,
                       figure_share(printing->overview->stolen_share).text);
    putc('\n', printing->page.out);
}

void print_comparison(const struct printing *printing)
{
    const struct view *view = printing->view;
    AUTO(comparison) struct comparison comparison = comparison_of(view);
    AUTO(grid) struct grid grid = {0};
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
    add_columns(&grid, printing);
    for (size_t i = 0; i < count; i++)
        add_cells(&grid, printing, comparison.whole, &comparison.changes.items[i]);
    grid_print(&grid, &printing->page);
    if (count < comparison.changes.count)
        page_paragraph(&printing->page, NULL, STYLE_FAINT,
                       "  and %s more%s; --limit all shows them",
                       figure_count(comparison.changes.count - count).text,
                       count < real ? "" : " within noise");
}
