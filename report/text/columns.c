#include "report/text/columns.h"

#include "common/text.h"

static bool counts_events(const struct view *view, enum side side)
{
    return view_kind(view, side) == SAMPLE_USED && view->profile->counted_event;
}

struct figure weight_figure(const struct view *view, uint64_t weight, enum side side)
{
    return counts_events(view, side) ? figure_count(weight) : figure_duration(weight);
}

void add_amount_columns(struct grid *grid, const struct printing *printing, const char *title,
                        const char *second_title)
{
    static const char *const kinds[SAMPLE_KINDS] = {"CPU time", "Stolen", "Blocked", "Runnable"};
    const struct view *view = printing->view;
    const char *main_kind = kinds[view_kind(view, SIDE_MAIN)];

    if (counts_events(view, SIDE_MAIN))
        main_kind = "Events";
    else if (!view->off_cpu && printing->has_other_side)
        main_kind = "Used";
    if (printing->has_bars)
        grid_add_column(grid, "", COLUMN_FIXED, BAR_WIDTH);
    grid_add_column(grid, title, COLUMN_NUMBER, SHARE_WIDTH);
    if (second_title)
        grid_add_column(grid, second_title, COLUMN_NUMBER, SHARE_WIDTH);
    grid_add_column(grid, main_kind, COLUMN_NUMBER, WEIGHT_WIDTH);
    if (printing->has_other_side)
        grid_add_column(grid, kinds[view_kind(view, SIDE_OTHER)], COLUMN_NUMBER, WEIGHT_WIDTH);
}

void add_weight_cell(struct grid *grid, const struct view *view, uint64_t weight, enum side side)
{
    enum style style = view_kind(view, side) == SAMPLE_STOLEN ? STYLE_WARNING : STYLE_PLAIN;

    if (weight)
        grid_add_cell(grid, style, weight_figure(view, weight, side).text);
    else
        grid_add_cell(grid, STYLE_FAINT, "-");
}

void add_amount_cells(struct grid *grid, const struct printing *printing, struct amount amount,
                      const struct amount *second, struct amount whole)
{
    const struct view *view = printing->view;
    double share = amount_share(view, amount, whole);

    if (printing->has_bars)
        grid_add_cell(grid, STYLE_BAR, figure_bar(share).text);
    grid_add_cell(grid, amount.count ? STYLE_STRONG : STYLE_FAINT, figure_share(share).text);
    if (second)
        grid_add_cell(grid, second->count ? STYLE_PLAIN : STYLE_FAINT,
                      figure_share(amount_share(view, *second, whole)).text);
    add_weight_cell(grid, view, amount.weights[SIDE_MAIN], SIDE_MAIN);
    if (printing->has_other_side)
        add_weight_cell(grid, view, amount.weights[SIDE_OTHER], SIDE_OTHER);
}

void add_code_columns(struct grid *grid, unsigned fields)
{
    if (fields & FIELD_LINE)
        grid_add_column(grid, "Line", COLUMN_LINE, 0);
    if (fields & FIELD_FUNCTION)
        grid_add_column(grid, "Function", COLUMN_FUNCTION, 0);
    if (fields & FIELD_MODULE)
        grid_add_column(grid, "Module", COLUMN_NAME, 0);
    if (fields & FIELD_FUNCTION)
        grid_make_optional(grid);
}

void add_code_cells(struct grid *grid, unsigned fields, const char *lead, const struct code *code)
{
    enum style style = code->is_kernel ? STYLE_KERNEL : code->module ? STYLE_PLAIN : STYLE_STRONG;
    AUTO_FREE char *function = text_format("%s%s", lead, code->function ?: "");
    const char *file = code->file ? text_basename(code->file) : "-";
    AUTO_FREE char *line = code->line ? text_format("%s:%u", file, code->line) : text_copy(file);

    if (fields & FIELD_LINE)
        grid_add_cell(grid, code->file ? style : STYLE_FAINT, line);
    if (fields & FIELD_FUNCTION)
        grid_add_cell(grid, style, function);
    if (fields & FIELD_MODULE)
        grid_add_cell(grid, code->function ? STYLE_FAINT : style, code->module ?: "");
}
