#include "report/text/comparison_columns.h"

#include "common/clock.h"
#include "common/text.h"
#include "report/analysis/comparison.h"

#include <math.h>

struct number_text format_value(const struct view *view, enum basis_kind kind, double value)
{
    if (kind == BASIS_SHARES)
        return format_share(value);
    if (kind == BASIS_TIME)
        return format_weight(view, (uint64_t)(value + 0.5), SIDE_MAIN);
    if (view->time == VIEW_ON_CPU && view->profile->counted_event)
        return format_count((uint64_t)(value * SECOND + 0.5));
    return format_decimal(value, 3);
}

void add_gain_columns(struct table *table, enum basis_kind kind)
{
    table_add_column(table, "Change", COLUMN_NUMBER, SHARE_WIDTH);
    if (kind != BASIS_SHARES)
        table_add_column(table, "", COLUMN_NUMBER, 0);
    table_add_column(table, "", COLUMN_FIXED, 0);
    for (int pair = 0; pair <= (kind == BASIS_SHARES); pair++) {
        for (enum comparison_side side = 0; side < COMPARISON_SIDES; side++) {
            table_add_column(table, side == COMPARISON_BASE ? "Base" : "Now", COLUMN_NUMBER,
                             pair ? 0 : SHARE_WIDTH);
            if (pair || kind != BASIS_SHARES)
                table_make_optional(table);
        }
    }
}

static char *gain_text(const struct view *view, enum basis_kind kind, double size)
{
    if (kind == BASIS_SHARES)
        return fabs(size) < 0.0005 ? text_copy("0.0") : text_format("%+.1f", 100 * size);
    return size ? text_format("%c%s", size < 0 ? '-' : '+',
                              format_value(view, kind, fabs(size)).text)
                : text_copy("0");
}

void add_gain_cells(struct table *table, const struct view *view, enum basis_kind kind,
                    struct gain gain, const struct amount amounts[COMPARISON_SIDES])
{
    AUTO_FREE char *size = gain_text(view, kind, gain_size(gain));
    enum style style = gain.is_noise         ? STYLE_FAINT
                       : gain_size(gain) > 0 ? STYLE_WARNING
                                             : STYLE_BAR;

    table_add_cell(table, style, size);
    if (kind != BASIS_SHARES)
        table_add_cell(table, style, gain_growth_text(gain).text);
    table_add_cell(table, STYLE_FAINT, gain.is_noise ? "noise" : "");
    TABLE_EACH (value, gain.values)
        table_add_cell(table, STYLE_PLAIN,
                       *value || kind == BASIS_SHARES ? format_value(view, kind, *value).text
                                                      : "-");
    if (kind != BASIS_SHARES)
        return;

    struct view base = view_of_base(view); /* whose unit may be another */

    add_weight_cell(table, &base, amount_weight(view, amounts[COMPARISON_BASE]), SIDE_MAIN);
    add_weight_cell(table, view, amount_weight(view, amounts[COMPARISON_CURRENT]), SIDE_MAIN);
}

const char *value_unit(const struct view *view, enum basis_kind kind)
{
    bool is_cpu_time = view->time == VIEW_ON_CPU && !view->profile->counted_event;

    return kind == BASIS_CORES && is_cpu_time ? " cores" : "";
}
