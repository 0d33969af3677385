/* The report for people: a header, then one table, or one for each process. */
#include "report/figure.h"
#include "report/header.h"
#include "report/tally.h"

#define ROWS_IN_ONE_TABLE 40
#define ROWS_PER_PROCESS 15
#define BRIEF_ROWS 5
#define BRIEF_PROCESSES 20
#define WIDTH_FOR_BARS 80
#define SHARE_WIDTH 6
#define WEIGHT_WIDTH 8

struct printing {
    const struct view *view;
    const struct overview *overview;
    struct page page;
    unsigned fields; /* that are worth a column */
    bool has_bars, has_other_side;
    bool has_theft, has_host; /* among guests */
};

static bool counts_events(const struct view *view, enum side side)
{
    return view_kind(view, side) == SAMPLE_USED && view->profile->counted_event;
}

static struct figure weight_figure(const struct view *view, struct amount amount, enum side side)
{
    return (counts_events(view, side) ? figure_count : figure_duration)(amount.weights[side]);
}

static void add_amount_columns(struct grid *grid, const struct printing *printing)
{
    static const char *const titles[SAMPLE_KINDS] = {"CPU time", "Stolen", "Blocked", "Runnable"};
    const struct view *view = printing->view;
    bool is_code = view->key.fields & CODE_FIELDS;
    const char *title = titles[view_kind(view, SIDE_MAIN)];

    if (counts_events(view, SIDE_MAIN))
        title = "Events";
    else if (!view->off_cpu && printing->has_other_side)
        title = "Used";
    if (printing->has_bars)
        grid_add_column(grid, "", COLUMN_FIXED, BAR_WIDTH);
    grid_add_column(grid, is_code ? "Self" : "Share", COLUMN_NUMBER, SHARE_WIDTH);
    if (is_code)
        grid_add_column(grid, "Total", COLUMN_NUMBER, SHARE_WIDTH);
    grid_add_column(grid, title, COLUMN_NUMBER, WEIGHT_WIDTH);
    if (printing->has_other_side)
        grid_add_column(grid, titles[view_kind(view, SIDE_OTHER)], COLUMN_NUMBER, WEIGHT_WIDTH);
}

static void add_weight(struct grid *grid, const struct view *view, struct amount amount,
                       enum side side)
{
    bool is_stolen = view_kind(view, side) == SAMPLE_STOLEN;

    if (amount.weights[side])
        grid_add_cell(grid, is_stolen ? STYLE_WARNING : STYLE_PLAIN,
                      weight_figure(view, amount, side).text);
    else
        grid_add_cell(grid, STYLE_FAINT, "-");
}

/* `total` is NULL where rows are not code. */
static void add_amount_cells(struct grid *grid, const struct printing *printing, struct amount self,
                             const struct amount *total, struct amount whole)
{
    const struct view *view = printing->view;
    double share = amount_share(view, self, whole);

    if (printing->has_bars)
        grid_add_cell(grid, STYLE_BAR, figure_bar(share).text);
    grid_add_cell(grid, self.count ? STYLE_STRONG : STYLE_FAINT, figure_share(share).text);
    if (total)
        grid_add_cell(grid, STYLE_PLAIN, figure_share(amount_share(view, *total, whole)).text);
    add_weight(grid, view, self, SIDE_MAIN);
    if (printing->has_other_side)
        add_weight(grid, view, self, SIDE_OTHER);
}

static void print_rest(const struct printing *printing, size_t count, struct amount rest,
                       struct amount whole)
{
    if (count && !printing->view->is_brief)
        page_paragraph(&printing->page, NULL, STYLE_FAINT,
                       "  and %s more, with %s in all; --limit all shows them",
                       figure_count(count).text,
                       figure_share(amount_share(printing->view, rest, whole)).text);
}

static void take_away(struct amount *amount, struct amount part)
{
    for (int side = 0; side < SIDES; side++)
        amount->weights[side] -= part.weights[side];
}

static void print_code(const struct printing *printing, const struct group *group, uint64_t limit)
{
    size_t count = MIN(group->rows.count, limit);
    struct amount rest = group->amount;
    AUTO(grid) struct grid grid = {0};

    while (printing->view->is_brief && count && !group->rows.items[count - 1].self.count)
        count--;
    add_amount_columns(&grid, printing);
    if (printing->fields & FIELD_FUNCTION)
        grid_add_column(&grid, "Function", COLUMN_FUNCTION, 0);
    grid_add_column(&grid, "Module", COLUMN_NAME, 0);
    for (const struct row *row = group->rows.items; row < group->rows.items + count; row++) {
        enum style style = row->code.is_kernel ? STYLE_KERNEL : STYLE_PLAIN;

        add_amount_cells(&grid, printing, row->self, &row->total, group->amount);
        if (printing->fields & FIELD_FUNCTION)
            grid_add_cell(&grid, style, row->code.function);
        grid_add_cell(&grid, row->code.function ? STYLE_FAINT : style, row->code.module);
        take_away(&rest, row->self);
    }
    grid_print(&grid, &printing->page);
    print_rest(printing, group->rows.count - count, rest, group->amount);
}

static void add_task_cells(struct grid *grid, uint32_t id, const char *name)
{
    char digits[16];

    snprintf(digits, sizeof(digits), "%u", id);
    grid_add_cell(grid, STYLE_PLAIN, digits);
    grid_add_cell(grid, STYLE_PLAIN, name);
}

static void add_clock_columns(struct grid *grid, const struct printing *printing)
{
    if (printing->has_theft)
        grid_add_column(grid, "Lost", COLUMN_NUMBER, SHARE_WIDTH);
    if (!printing->has_host)
        return;
    grid_add_column(grid, "Host ran", COLUMN_NUMBER, 0);
    grid_add_column(grid, "Delayed", COLUMN_NUMBER, 0);
    grid_add_column(grid, "Likely cause", COLUMN_NAME, 0);
}

static void add_clock_cells(struct grid *grid, const struct printing *printing, const char *name)
{
    const struct overview_guest *guest = overview_guest(printing->overview, name);
    struct testimony host = guest->clocks.by[WITNESS_HOST];
    double stolen = overview_stolen_share(guest), delayed = testimony_share(host);
    AUTO_FREE char *culprit =
        culprit_text(guest->finding ? guest->finding->culprit : (struct culprit){0});

    if (printing->has_theft)
        grid_add_cell(grid, STYLE_PLAIN, stolen < 0 ? "unknown" : figure_share(stolen).text);
    if (!printing->has_host)
        return;
    grid_add_cell(grid, STYLE_PLAIN, delayed < 0 ? "-" : figure_duration(host.ran).text);
    grid_add_cell(grid, STYLE_PLAIN, delayed < 0 ? "-" : figure_share(delayed).text);
    grid_add_cell(grid, STYLE_WARNING, culprit);
}

static void print_owners(const struct printing *printing, const struct tally *tally)
{
    const struct view *view = printing->view;
    size_t count = MIN(tally->groups.count, view->row_limit ?: ROWS_IN_ONE_TABLE);
    struct amount rest = tally->amount;
    AUTO(grid) struct grid grid = {0};

    add_amount_columns(&grid, printing);
    if (printing->fields & FIELD_THREAD) {
        grid_add_column(&grid, "TID", COLUMN_NUMBER, 0);
        grid_add_column(&grid, "Thread", COLUMN_NAME, 0);
    }
    if (printing->fields & FIELD_PROCESS) {
        grid_add_column(&grid, "PID", COLUMN_NUMBER, 0);
        grid_add_column(&grid, "Process", COLUMN_NAME, 0);
    }
    if (printing->fields & (FIELD_GUEST | FIELD_HOST))
        grid_add_column(&grid, printing->fields & FIELD_HOST ? "Host" : "Guest", COLUMN_NAME, 0);
    if (printing->fields & FIELD_LABEL)
        grid_add_column(&grid, view->key.label, COLUMN_NAME, 0);
    add_clock_columns(&grid, printing);
    for (size_t i = 0; i < count; i++) {
        const struct group *group = &tally->groups.items[i];

        add_amount_cells(&grid, printing, group->amount, NULL, tally->amount);
        if (printing->fields & FIELD_THREAD)
            add_task_cells(&grid, group->owner.tid, group->owner.thread);
        if (printing->fields & FIELD_PROCESS)
            add_task_cells(&grid, group->owner.pid, group->owner.process);
        if (printing->fields & (FIELD_GUEST | FIELD_HOST | FIELD_LABEL))
            grid_add_cell(&grid, STYLE_PLAIN, group->owner.guest ?: group->owner.label ?: "(none)");
        if (view->key.fields == FIELD_GUEST)
            add_clock_cells(&grid, printing, group->owner.guest);
        take_away(&rest, group->amount);
    }
    grid_print(&grid, &printing->page);
    print_rest(printing, tally->groups.count - count, rest, tally->amount);
}

static void print_process_title(const struct printing *printing, const struct group *group,
                                struct amount whole)
{
    const struct view *view = printing->view;
    AUTO(buffer) struct buffer title = {0};

    buffer_printf(&title, "%s (%u)", group->owner.process, group->owner.pid);
    if (printing->fields & FIELD_GUEST)
        buffer_printf(&title, " on %s", group->owner.guest);
    buffer_printf(&title, ": %s %s", weight_figure(view, group->amount, SIDE_MAIN).text,
                  view->off_cpu ? "blocked" : view->profile->counted_event ?: "of CPU time");
    if (group->amount.weights[SIDE_OTHER])
        buffer_printf(&title, ", %s %s", weight_figure(view, group->amount, SIDE_OTHER).text,
                      view->off_cpu ? "runnable" : "stolen");
    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s, %s of all", buffer_text(&title),
                   figure_share(amount_share(view, group->amount, whole)).text);
}

static void print_processes(const struct printing *printing, const struct tally *tally)
{
    const struct view *view = printing->view;
    size_t count = MIN(tally->groups.count, view->is_brief ? BRIEF_PROCESSES : SIZE_MAX);
    uint64_t usual = count > 1 ? ROWS_PER_PROCESS : ROWS_IN_ONE_TABLE;

    for (size_t i = 0; i < count && !ferror(printing->page.out); i++) {
        if (i)
            putc('\n', printing->page.out);
        print_process_title(printing, &tally->groups.items[i], tally->amount);
        print_code(printing, &tally->groups.items[i],
                   view->row_limit
                       ?: view->is_brief ? BRIEF_ROWS
                                         : usual);
    }
    if (count == tally->groups.count)
        return;
    putc('\n', printing->page.out);
    page_paragraph(&printing->page, NULL, STYLE_FAINT, "and %s more; 'report' shows every process",
                   figure_count(tally->groups.count - count).text);
}

void write_text(const struct view *view, FILE *out)
{
    AUTO(overview) struct overview overview = overview_of(view);
    AUTO(tally) struct tally tally = tally_of(view);
    struct printing printing = {
        .view = view,
        .overview = &overview,
        .page = {out, view->width, view->has_color},
        .fields = view->key.fields,
        .has_bars = view->has_unicode && view->width >= WIDTH_FOR_BARS,
        .has_other_side = view->off_cpu || overview.has_stolen_column,
        .has_theft = view->key.fields == FIELD_GUEST && overview.stolen_share >= 0,
        .has_host = view->key.fields == FIELD_GUEST &&
                    testimony_share(overview.clocks.by[WITNESS_HOST]) >= 0,
    };

    if (overview.guests.count == 1 && view->key.fields != FIELD_GUEST)
        printing.fields &= ~FIELD_GUEST;
    header_print(&printing.page, view, &overview);
    if (!tally.groups.count)
        return;
    putc('\n', out);
    if (!(view->key.fields & CODE_FIELDS))
        print_owners(&printing, &tally);
    else if (view->key.fields & FIELD_PROCESS)
        print_processes(&printing, &tally);
    else
        print_code(&printing, tally.groups.items, view->row_limit ?: ROWS_IN_ONE_TABLE);
}
