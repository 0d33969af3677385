#include "report/text/columns.h"

#include "common/text.h"

#include <ctype.h>

#define WEIGHT_WIDTH 8
/* From so many on, no share is out by a point. */
#define SAMPLES_WITHOUT_MARGINS 10000

static bool counts_events(const struct view *view, enum side side)
{
    return view_kind(view, side) == SAMPLE_USED && view->profile->counted_event;
}

struct number_text format_weight(const struct view *view, uint64_t weight, enum side side)
{
    return counts_events(view, side) ? format_count(weight) : format_duration(weight);
}

static bool shows_side(const struct printing *printing, unsigned side)
{
    return view_kind(printing->view, side) != SAMPLE_STOLEN ||
           printing->overview->has_stolen_column;
}

void add_amount_columns(struct table *table, const struct printing *printing, const char *title,
                        const char *second_title)
{
    static const char *const kinds[SAMPLE_KINDS] = {"CPU time", "Stolen", "Blocked", "Runnable"};
    const struct view *view = printing->view;
    const char *main_kind = kinds[view_kind(view, SIDE_MAIN)];

    if (view_is_of_exits(view))
        main_kind = "Exit time";
    else if (counts_events(view, SIDE_MAIN))
        main_kind = "Events";
    else if (!view_is_off_cpu(view) && printing->side_count > 1)
        main_kind = "Used";
    if (printing->has_bars)
        table_add_column(table, "", COLUMN_FIXED, BAR_WIDTH);
    table_add_column(table, title, COLUMN_NUMBER, SHARE_WIDTH);
    if (second_title)
        table_add_column(table, second_title, COLUMN_NUMBER, SHARE_WIDTH);
    table_add_column(table, main_kind, COLUMN_NUMBER, WEIGHT_WIDTH);
    if (view_is_of_exits(view))
        table_add_column(table, "Exits", COLUMN_NUMBER, WEIGHT_WIDTH);
    for (unsigned side = SIDE_OTHER; side < printing->side_count; side++)
        if (shows_side(printing, side))
            table_add_column(table, kinds[view_kind(view, side) % SAMPLE_KINDS], COLUMN_NUMBER,
                             WEIGHT_WIDTH);
}

void add_weight_cell(struct table *table, const struct view *view, uint64_t weight, enum side side)
{
    enum style style = view_kind(view, side) == SAMPLE_STOLEN ? STYLE_WARNING : STYLE_PLAIN;

    if (weight)
        table_add_cell(table, style, format_weight(view, weight, side).text);
    else
        table_add_cell(table, STYLE_FAINT, "-");
}

void add_amount_cells(struct table *table, const struct printing *printing, struct amount amount,
                      const struct amount *second, struct amount whole)
{
    const struct view *view = printing->view;
    double share = amount_share(view, amount, whole);

    if (printing->has_bars)
        table_add_cell(table, STYLE_BAR, format_bar(share).text);
    table_add_cell(table, amount.count ? STYLE_STRONG : STYLE_FAINT, format_share(share).text);
    if (second)
        table_add_cell(table, second->count ? STYLE_PLAIN : STYLE_FAINT,
                       format_share(amount_share(view, *second, whole)).text);
    add_weight_cell(table, view, amount.weights[SIDE_MAIN], SIDE_MAIN);
    if (view_is_of_exits(view))
        table_add_cell(table, STYLE_PLAIN, format_count(amount.count).text);
    for (unsigned side = SIDE_OTHER; side < printing->side_count; side++)
        if (shows_side(printing, side))
            add_weight_cell(table, view, amount.weights[side], side);
}

bool needs_margins(const struct view *view, struct amount whole)
{
    return amount_has_margin(view, whole) &&
           amount_share_samples(view, whole, whole.count) < SAMPLES_WITHOUT_MARGINS;
}

void add_margin_column(struct table *table)
{
    table_add_column(table, "Margin", COLUMN_NUMBER, 0);
    table_make_optional(table);
}

void add_margin_cell(struct table *table, const struct view *view, struct amount part,
                     struct amount whole)
{
    AUTO_FREE char *text = text_format("%s%.1f", view->has_unicode ? "±" : "+/-",
                                       100 * amount_margin(view, part, whole));

    table_add_cell(table, STYLE_FAINT, amount_has_margin(view, part) ? text : "-");
}

void add_code_columns(struct table *table, unsigned fields)
{
    if (fields & FIELD_LINE)
        table_add_column(table, "Line", COLUMN_LINE, 0);
    if (fields & FIELD_FUNCTION)
        table_add_column(table, "Function", COLUMN_FUNCTION, 0);
    if (fields & FIELD_MODULE)
        table_add_column(table, "Module", COLUMN_NAME, 0);
    if (fields & FIELD_FUNCTION)
        table_make_optional(table);
}

void add_code_cells(struct table *table, unsigned fields, const char *lead, const struct code *code)
{
    enum style style = code_is_kernel(code) ? STYLE_KERNEL
                       : code->module       ? STYLE_PLAIN
                                            : STYLE_STRONG;
    AUTO_FREE char *function = text_format("%s%s", lead, code->function ?: "");
    const char *file = code->file ? text_basename(code->file) : "-";
    AUTO_FREE char *line = code->line ? text_format("%s:%u", file, code->line) : text_copy(file);

    if (fields & FIELD_LINE)
        table_add_cell(table, code->file ? style : STYLE_FAINT, line);
    if (fields & FIELD_FUNCTION)
        table_add_cell(table, style, function);
    if (fields & FIELD_MODULE)
        table_add_cell(table, code->function ? STYLE_FAINT : style, code->module ?: "");
}

void add_owner_columns(struct table *table, const struct printing *printing, bool has_ids)
{
    const struct key *key = &printing->view->key;
    unsigned fields = printing->fields;

    if (fields & FIELD_THREAD && has_ids)
        table_add_column(table, "TID", COLUMN_NUMBER, 0);
    if (fields & FIELD_THREAD)
        table_add_column(table, "Thread", COLUMN_NAME, 0);
    if (fields & FIELD_PROCESS && has_ids)
        table_add_column(table, "PID", COLUMN_NUMBER, 0);
    if (fields & (FIELD_PROCESS | FIELD_NAME))
        table_add_column(table, fields & FIELD_PROCESS ? "Process" : "Name", COLUMN_NAME, 0);
    for (size_t i = 0; i < key->label_count; i++) {
        AUTO_FREE char *title = text_copy(key->labels[i].name);

        if (key->labels[i].source != FROM_GUEST)
            *title = (char)toupper(*title);
        table_add_column(table, title,
                         key->labels[i].source == FROM_WAIT ? COLUMN_FUNCTION : COLUMN_NAME, 0);
    }
    if (fields & FIELD_GUEST && (has_ids || !(fields & FIELD_PROCESS)))
        table_add_column(table, "Guest", COLUMN_NAME, 0);
}

static void add_id_cell(struct table *table, uint32_t id)
{
    AUTO_FREE char *digits = text_format("%u", id);

    table_add_cell(table, STYLE_PLAIN, digits);
}

void add_owner_cells(struct table *table, const struct printing *printing,
                     const struct owner *owner, bool has_ids)
{
    const struct key *key = &printing->view->key;
    unsigned fields = printing->fields;

    if (fields & FIELD_THREAD && has_ids)
        add_id_cell(table, owner->tid);
    if (fields & FIELD_THREAD)
        table_add_cell(table, STYLE_PLAIN, owner->thread);
    if (fields & FIELD_PROCESS && has_ids)
        add_id_cell(table, owner->pid);
    if (fields & (FIELD_PROCESS | FIELD_NAME))
        table_add_cell(table, STYLE_PLAIN, owner->process);
    for (size_t i = 0; i < key->label_count; i++)
        table_add_cell(table, STYLE_PLAIN,
                       owner->labels[i]
                           ?: key->labels[i].source == FROM_WAIT ? "(unknown)"
                                                                 : "(none)");
    if (fields & FIELD_GUEST && (has_ids || !(fields & FIELD_PROCESS)))
        table_add_cell(table, STYLE_PLAIN, owner->guest);
}

char *group_title(const struct printing *printing, const struct aggregate_group *group)
{
    struct key shown = printing->view->key;

    shown.fields = printing->fields;
    return owner_title(&shown, &group->owner, &group->processes);
}

void print_left_out(const struct printing *printing, size_t count, const char *what)
{
    if (count)
        page_paragraph(&printing->page, NULL, STYLE_FAINT, "  and %s %s; --limit all shows them",
                       format_count(count).text, what);
}

void print_rest(const struct printing *printing, size_t count, struct amount rest,
                struct amount whole)
{
    if (count && !printing->view->is_brief)
        page_paragraph(&printing->page, NULL, STYLE_FAINT,
                       "  and %s more, with %s in all; --limit all shows them",
                       format_count(count).text,
                       format_share(amount_share(printing->view, rest, whole)).text);
}
