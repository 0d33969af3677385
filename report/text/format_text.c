#include "report/text/format_text.h"

#include "report/analysis/aggregate.h"
#include "report/text/columns.h"
#include "report/text/header.h"

#define ROWS_PER_PROCESS 15
#define BRIEF_ROWS 5
#define BRIEF_PROCESSES 20
#define WIDTH_FOR_BARS 100

static void print_rest(const struct printing *printing, size_t count, struct amount rest,
                       struct amount whole)
{
    if (count && !printing->view->is_brief)
        page_paragraph(&printing->page, NULL, STYLE_FAINT,
                       "  and %s more, with %s in all; --limit all shows them",
                       format_count(count).text,
                       format_share(amount_share(printing->view, rest, whole)).text);
}

static void take_away(struct amount *amount, struct amount part)
{
    for (int side = 0; side < SIDES; side++)
        amount->weights[side] -= part.weights[side];
}

static void print_code(const struct printing *printing, const struct aggregate_group *group,
                       uint64_t limit)
{
    size_t count = MIN(group->rows.count, limit);
    struct amount rest = group->amount;
    AUTO(table) struct table table = {0};

    while (printing->view->is_brief && count && !group->rows.items[count - 1].self.count &&
           !amount_weight(printing->view, group->rows.items[count - 1].self))
        count--;
    add_amount_columns(&table, printing, "Self", "Total");
    if (needs_margins(printing->view, group->amount))
        add_margin_column(&table);
    add_code_columns(&table, printing->fields);
    for (size_t i = 0; i < count; i++) {
        const struct aggregate_row *row = &group->rows.items[i];

        add_amount_cells(&table, printing, row->self, &row->total, group->amount);
        if (needs_margins(printing->view, group->amount))
            add_margin_cell(&table, printing->view, row->self, group->amount);
        add_code_cells(&table, printing->fields, "", &row->code);
        take_away(&rest, row->self);
    }
    table_print(&table, &printing->page);
    print_rest(printing, group->rows.count - count, rest, group->amount);
}

static void add_task_cells(struct table *table, uint32_t id, const char *name)
{
    char digits[16];

    snprintf(digits, sizeof(digits), "%u", id);
    table_add_cell(table, STYLE_PLAIN, digits);
    table_add_cell(table, STYLE_PLAIN, name);
}

static bool shows_steal(const struct printing *printing)
{
    return printing->fields == FIELD_GUEST && printing->overview->stolen_share >= 0;
}

static bool shows_host(const struct printing *printing)
{
    return printing->fields == FIELD_GUEST &&
           steal_time_share(printing->overview->clocks.by[STEAL_SOURCE_HOST]) >= 0;
}

static void add_clock_columns(struct table *table, const struct printing *printing)
{
    if (shows_steal(printing))
        table_add_column(table, "Taken", COLUMN_NUMBER, SHARE_WIDTH);
    if (!shows_host(printing))
        return;
    table_add_column(table, "Host ran", COLUMN_NUMBER, 0);
    table_make_optional(table);
    table_add_column(table, "Delayed", COLUMN_NUMBER, 0);
    table_add_column(table, "Likely cause", COLUMN_NAME, 0);
    table_make_optional(table);
}

static void add_clock_cells(struct table *table, const struct printing *printing, const char *name)
{
    const struct overview_guest *guest = overview_guest(printing->overview, name);
    struct steal_time host = guest->clocks.by[STEAL_SOURCE_HOST];
    double stolen = overview_stolen_share(guest), delayed = steal_time_share(host);
    AUTO_FREE char *cause =
        steal_cause_text(guest->finding ? guest->finding->cause : (struct steal_cause){0});

    if (shows_steal(printing))
        table_add_cell(table, STYLE_PLAIN, stolen < 0 ? "unknown" : format_share(stolen).text);
    if (!shows_host(printing))
        return;
    table_add_cell(table, STYLE_PLAIN, delayed < 0 ? "-" : format_duration(host.ran).text);
    table_add_cell(table, STYLE_PLAIN, delayed < 0 ? "-" : format_share(delayed).text);
    table_add_cell(table, STYLE_WARNING, cause);
}

static void print_owners(const struct printing *printing, const struct aggregate *aggregate)
{
    const struct view *view = printing->view;
    size_t count = MIN(aggregate->groups.count, view->row_limit ?: ROWS_IN_ONE_TABLE);
    struct amount rest = aggregate->amount;
    AUTO(table) struct table table = {0};

    add_amount_columns(&table, printing, "Share", NULL);
    if (needs_margins(view, aggregate->amount))
        add_margin_column(&table);
    if (printing->fields & FIELD_THREAD) {
        table_add_column(&table, "TID", COLUMN_NUMBER, 0);
        table_add_column(&table, "Thread", COLUMN_NAME, 0);
    }
    if (printing->fields & FIELD_PROCESS) {
        table_add_column(&table, "PID", COLUMN_NUMBER, 0);
        table_add_column(&table, "Process", COLUMN_NAME, 0);
    }
    if (printing->fields & (FIELD_GUEST | LABEL_FIELDS))
        table_add_column(&table, view->key.title ?: "Guest", COLUMN_NAME, 0);
    add_clock_columns(&table, printing);
    for (size_t i = 0; i < count; i++) {
        const struct aggregate_group *group = &aggregate->groups.items[i];

        add_amount_cells(&table, printing, group->amount, NULL, aggregate->amount);
        if (needs_margins(view, aggregate->amount))
            add_margin_cell(&table, view, group->amount, aggregate->amount);
        if (printing->fields & FIELD_THREAD)
            add_task_cells(&table, group->owner.tid, group->owner.thread);
        if (printing->fields & FIELD_PROCESS)
            add_task_cells(&table, group->owner.pid, group->owner.process);
        if (printing->fields & (FIELD_GUEST | LABEL_FIELDS))
            table_add_cell(&table, STYLE_PLAIN, group->owner.guest ?: group->owner.label ?: "(none)");
        if (view->key.fields == FIELD_GUEST)
            add_clock_cells(&table, printing, group->owner.guest);
        take_away(&rest, group->amount);
    }
    table_print(&table, &printing->page);
    print_rest(printing, aggregate->groups.count - count, rest, aggregate->amount);
}

static void print_process_title(const struct printing *printing,
                                const struct aggregate_group *group, struct amount whole)
{
    const struct view *view = printing->view;
    const uint64_t *weights = group->amount.weights;
    AUTO(buffer) struct buffer title = {0};

    buffer_printf(&title, "%s (%u)", group->owner.process, group->owner.pid);
    if (printing->fields & FIELD_GUEST)
        buffer_printf(&title, " on %s", group->owner.guest);
    buffer_printf(&title, ": %s %s", format_weight(view, weights[SIDE_MAIN], SIDE_MAIN).text,
                  view->off_cpu ? "blocked" : view->profile->counted_event ?: "of CPU time");
    if (view->off_cpu && weights[SIDE_OTHER])
        buffer_printf(&title, ", %s runnable", format_duration(weights[SIDE_OTHER]).text);
    buffer_printf(&title, ", %s of all",
                  format_share(amount_share(view, group->amount, whole)).text);
    if (!view->off_cpu && weights[SIDE_OTHER])
        buffer_printf(&title, "; %s stolen", format_duration(weights[SIDE_OTHER]).text);
    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s", buffer_text(&title));
}

static void print_processes(const struct printing *printing, const struct aggregate *aggregate)
{
    const struct view *view = printing->view;
    size_t count = MIN(aggregate->groups.count, view->is_brief ? BRIEF_PROCESSES : SIZE_MAX);
    uint64_t usual = count > 1 ? ROWS_PER_PROCESS : ROWS_IN_ONE_TABLE;
    uint64_t limit = view->is_brief ? BRIEF_ROWS : view->row_limit ?: usual;

    for (size_t i = 0; i < count && !ferror(printing->page.out); i++) {
        if (i)
            putc('\n', printing->page.out);
        print_process_title(printing, &aggregate->groups.items[i], aggregate->amount);
        print_code(printing, &aggregate->groups.items[i], limit);
    }
    if (count == aggregate->groups.count)
        return;
    putc('\n', printing->page.out);
    page_paragraph(&printing->page, NULL, STYLE_FAINT, "and %s more; 'report' shows every process",
                   format_count(aggregate->groups.count - count).text);
}

static void print_tables(const struct printing *printing)
{
    const struct view *view = printing->view;
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(view);

    if (!(view->key.fields & CODE_FIELDS))
        print_owners(printing, &aggregate);
    else if (view->key.fields & FIELD_PROCESS)
        print_processes(printing, &aggregate);
    else if (aggregate.groups.count)
        print_code(printing, aggregate.groups.items, view->row_limit ?: ROWS_IN_ONE_TABLE);
}

void write_text(const struct view *view, FILE *out)
{
    AUTO(overview) struct overview overview = overview_of(view);
    struct printing printing = {
        .view = view,
        .overview = &overview,
        .page = {out, view->width, view->has_color},
        .fields = view->key.fields,
        .has_bars = view->has_unicode && view->width >= WIDTH_FOR_BARS,
        .has_other_side = view->off_cpu || overview.has_stolen_column,
    };

    if (view->key.fields != FIELD_GUEST && !view_has_several_guests(view))
        printing.fields &= ~FIELD_GUEST;
    header_print(&printing.page, view, &overview);
    if (overview.why_empty && !shows_host(&printing))
        return;
    putc('\n', out);
    if (view->base)
        print_comparison(&printing);
    else if (view->shape != SHAPE_TABLE)
        print_call_tree(&printing);
    else
        print_tables(&printing);
}
