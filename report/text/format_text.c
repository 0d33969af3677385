#include "report/text/format_text.h"

#include "report/analysis/aggregate.h"
#include "report/text/columns.h"
#include "report/text/header.h"

#define ROWS_PER_GROUP 15
#define GROUPS_SHOWN 20
#define BRIEF_ROWS 5
/* Many processes, with no key asked for, fit a screen. */
#define PROGRAMS_LISTED 8
#define PROGRAMS_DETAILED 3
#define ROWS_OF_PROGRAMS 18 /* of all those together */
#define WIDTH_FOR_BARS 100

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
    add_owner_columns(&table, printing, true);
    add_clock_columns(&table, printing);
    for (size_t i = 0; i < count; i++) {
        const struct aggregate_group *group = &aggregate->groups.items[i];

        add_amount_cells(&table, printing, group->amount, NULL, aggregate->amount);
        if (needs_margins(view, aggregate->amount))
            add_margin_cell(&table, view, group->amount, aggregate->amount);
        add_owner_cells(&table, printing, &group->owner, true);
        if (view->key.fields == FIELD_GUEST)
            add_clock_cells(&table, printing, group->owner.guest);
        take_away(&rest, group->amount);
    }
    table_print(&table, &printing->page);
    print_rest(printing, aggregate->groups.count - count, rest, aggregate->amount);
}

static void print_group_heading(const struct printing *printing,
                                const struct aggregate_group *group, struct amount whole)
{
    const struct view *view = printing->view;
    const uint64_t *weights = group->amount.weights;
    AUTO_FREE char *name = group_title(printing, group);
    AUTO(buffer) struct buffer title = {0};

    if (view->time == VIEW_WALL)
        buffer_printf(&title, "%s: %s of wall time", name,
                      format_duration(amount_weight(view, group->amount)).text);
    else
        buffer_printf(&title, "%s: %s %s", name, format_weight(view, weights[SIDE_MAIN], SIDE_MAIN).text,
                      view_is_off_cpu(view) ? "blocked" : view->profile->counted_event ?: "of CPU time");
    if (view->time == VIEW_OFF_CPU && weights[SIDE_OTHER])
        buffer_printf(&title, ", %s runnable", format_duration(weights[SIDE_OTHER]).text);
    buffer_printf(&title, ", %s of all",
                  format_share(amount_share(view, group->amount, whole)).text);
    if (view->time == VIEW_ON_CPU && weights[SIDE_OTHER])
        buffer_printf(&title, "; %s stolen", format_duration(weights[SIDE_OTHER]).text);
    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s", buffer_text(&title));
}

static void print_groups(const struct printing *printing, const struct aggregate *aggregate,
                         size_t count, uint64_t usual_rows)
{
    uint64_t limit = printing->view->is_brief ? BRIEF_ROWS : printing->view->row_limit ?: usual_rows;

    for (size_t i = 0; i < count && !ferror(printing->page.out); i++) {
        if (i)
            putc('\n', printing->page.out);
        print_group_heading(printing, &aggregate->groups.items[i], aggregate->amount);
        print_code(printing, &aggregate->groups.items[i], limit);
    }
}

static void print_each_group(const struct printing *printing, const struct aggregate *aggregate)
{
    size_t all = aggregate->groups.count;
    size_t count = MIN(all, printing->view->row_limit == ALL_ROWS ? all : GROUPS_SHOWN);
    struct amount rest = aggregate->amount;

    print_groups(printing, aggregate, count, count > 1 ? ROWS_PER_GROUP : ROWS_IN_ONE_TABLE);
    for (size_t i = 0; i < count; i++)
        take_away(&rest, aggregate->groups.items[i].amount);
    if (count < all)
        putc('\n', printing->page.out);
    print_rest(printing, all - count, rest, aggregate->amount);
}

static void list_programs(const struct printing *printing, const struct aggregate *aggregate)
{
    size_t count = MIN(aggregate->groups.count, printing->view->row_limit ?: PROGRAMS_LISTED);
    struct amount rest = aggregate->amount;
    AUTO(table) struct table table = {0};

    add_amount_columns(&table, printing, "Share", NULL);
    table_add_column(&table, "Processes", COLUMN_NAME, 0);
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *title = group_title(printing, &aggregate->groups.items[i]);

        add_amount_cells(&table, printing, aggregate->groups.items[i].amount, NULL,
                         aggregate->amount);
        table_add_cell(&table, STYLE_PLAIN, title);
        take_away(&rest, aggregate->groups.items[i].amount);
    }
    table_print(&table, &printing->page);
    print_rest(printing, aggregate->groups.count - count, rest, aggregate->amount);
    putc('\n', printing->page.out);
}

static void print_programs(struct printing printing)
{
    struct view view = *printing.view;

    view.key = key_of_programs();
    printing.fields = view.key.fields |= FIELD_FUNCTION | FIELD_MODULE;
    printing.view = &view;

    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&view);
    size_t count =
        MIN(aggregate.groups.count, view.row_limit == ALL_ROWS ? SIZE_MAX : PROGRAMS_DETAILED);

    if (aggregate.groups.count > 1)
        list_programs(&printing, &aggregate);
    print_groups(&printing, &aggregate, count, ROWS_OF_PROGRAMS / MAX(count, 1));
    if (!view.is_brief)
        page_paragraph(
            &printing.page, NULL, STYLE_FAINT,
            "--name or --unit shows one of these in full, and --by process,function each process");
}

static void print_tables(const struct printing *printing)
{
    const struct view *view = printing->view;

    if (view->key.is_default && view_is_of_exits(view)) {
        print_exits(printing);
        return;
    }
    if (view->key.is_default)
        print_domains(printing);
    if (view->key.is_default && view_has_many_processes(view)) {
        print_programs(*printing);
        return;
    }

    AUTO(aggregate) struct aggregate aggregate = aggregate_of(view);

    if (view->key.fields & CODE_FIELDS && view->key.fields & ~CODE_FIELDS)
        print_each_group(printing, &aggregate);
    else if (view->key.fields & FIELD_WAIT)
        print_waits(printing, &aggregate);
    else if (!(view->key.fields & CODE_FIELDS))
        print_owners(printing, &aggregate);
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
        .side_count =
            view->time == VIEW_ON_CPU && !overview.has_stolen_column ? 1 : view_side_count(view),
        .has_bars = view->has_unicode && view->width >= WIDTH_FOR_BARS,
    };

    if (view->key.fields & FIELD_PROCESS && !view_has_several_guests(view))
        printing.fields &= ~FIELD_GUEST;
    header_print(&printing.page, view, &overview);
    if (overview.why_empty && !shows_host(&printing))
        return;
    putc('\n', out);
    if (view->time == VIEW_ON_CPU && !view->base)
        print_events(&printing);
    if (view->base)
        print_comparison(&printing);
    else if (view->annotation)
        print_annotation(&printing);
    else if (view->shape != SHAPE_TABLE)
        print_call_tree(&printing, NULL);
    else
        print_tables(&printing);
}
