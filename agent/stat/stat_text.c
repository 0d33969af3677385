#include "agent/stat/stat_print.h"
#include "common/cli/number_format.h"
#include "common/cli/table.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/terminal.h"
#include "common/text.h"

#include <math.h>
#include <string.h>

#define PID_WIDTH 5
#define TIME_WIDTH 6
#define SCALED_MARK "~"
#define TRACEPOINTS_AS_COLUMNS 4 /* more get a line each */

struct column {
    void (*add_cell)(struct table *table, const struct stat_result *result,
                     const struct stat_result_row *row, size_t index);
    size_t index; /* of the event, ratio or share */
};

typedef ARRAY(struct column) column_list;

static const struct {
    const char *title;
    bool is_percentage;
} ratio_columns[RATIO_COUNT] = {
    [RATIO_CPUS] = {"CPUs", false},
    [RATIO_IPC] = {"IPC", false},
    [RATIO_CACHE_MISSES] = {"of references", true},
    [RATIO_BRANCH_MISSES] = {"of branches", true},
};

static const char *const share_titles[SHARE_COUNT] = {
    [SHARE_RETIRING] = "retiring",       [SHARE_BAD_SPECULATION] = "bad speculation",
    [SHARE_FRONTEND] = "frontend bound", [SHARE_BACKEND] = "backend bound",
    [SHARE_SIBLING] = "SMT contention",
};

static void add_number(struct table *table, bool is_scaled, double number, int decimals,
                       const char *unit)
{
    AUTO_FREE char *text = isnan(number) ? text_copy("-")
                                         : text_format("%s%s%s", is_scaled ? SCALED_MARK : "",
                                                       format_decimal(number, decimals).text, unit);

    table_add_cell(table, STYLE_PLAIN, text);
}

static void add_count(struct table *table, const struct stat_result *result,
                      const struct stat_result_row *row, size_t event)
{
    struct estimate count = row->counts[event];

    if (isnan(count.value))
        table_add_cell(table, STYLE_PLAIN, "unavailable");
    else if (result->plan->events[event].event.is_clock)
        add_number(table, count.coverage < 1, count.value / MILLISECOND, 1, " ms");
    else
        add_number(table, count.coverage < 1, count.value, 0, "");
}

static void add_ratio(struct table *table, UNUSED const struct stat_result *result,
                      const struct stat_result_row *row, size_t ratio)
{
    if (ratio_columns[ratio].is_percentage)
        add_number(table, false, 100 * row->ratios[ratio], 2, "%");
    else
        add_number(table, false, row->ratios[ratio], 2, "");
}

static void add_share(struct table *table, UNUSED const struct stat_result *result,
                      const struct stat_result_row *row, size_t share)
{
    add_number(table, row->topdown_coverage < 1, 100 * row->shares[share], 1, "%");
}

/* The processes, then the total, which would only repeat a single one. */
static size_t line_count(const struct stat_result *result)
{
    return result->rows.count + (result->rows.count != 1);
}

static const struct stat_result_row *line_at(const struct stat_result *result, size_t line)
{
    return line < result->rows.count ? &result->rows.items[line] : &result->total;
}

static bool lists_tracepoints(const struct counter_plan *plan)
{
    return counter_plan_tracepoints(plan) > TRACEPOINTS_AS_COLUMNS;
}

/* Counts get `least_width`, so that one interval's line up with the next one's. */
static void add_columns(struct table *table, const struct stat_result *result, size_t least_width,
                        column_list *columns)
{
    bool lists = lists_tracepoints(result->plan);

    for (size_t event = 0; event < result->plan->count; event++) {
        const struct planned_event *planned = &result->plan->events[event];

        if (planned->is_term || !result->is_available[event] ||
            (lists && planned->event.is_tracepoint))
            continue;
        table_add_column(table, planned->event.name, COLUMN_NUMBER, least_width);
        ARRAY_PUSH(columns, (struct column){add_count, event});
        for (size_t ratio = 0; ratio < RATIO_COUNT; ratio++) {
            if (result->ratio_follows[ratio] != event)
                continue;
            table_add_column(table, ratio_columns[ratio].title, COLUMN_NUMBER, 0);
            ARRAY_PUSH(columns, (struct column){add_ratio, ratio});
        }
    }
    for (size_t share = 0; result->plan->topdown && share < SHARE_COUNT; share++) {
        if (!topdown_gives(result->plan->topdown, share))
            continue;
        table_add_column(table, share_titles[share], COLUMN_NUMBER, 0);
        ARRAY_PUSH(columns, (struct column){add_share, share});
    }
}

static void add_spreads(struct table *table, const struct stat_result *result,
                        const column_list *columns)
{
    table_add_cell(table, STYLE_PLAIN, "");
    table_add_cell(table, STYLE_PLAIN, "std. deviation");
    ARRAY_EACH (column, columns)
        add_number(table, false,
                   column->add_cell == add_count ? 100 * result->spreads[column->index] : NAN, 1,
                   "%");
}

/* `time` starts each line of an interval, and is NULL in the summary. */
static void add_leading_columns(struct table *table, const char *time)
{
    if (time)
        table_add_column(table, "time", COLUMN_NUMBER, TIME_WIDTH);
    table_add_column(table, "PID", COLUMN_NUMBER, PID_WIDTH + (time != NULL));
    table_add_column(table, "process", COLUMN_FIXED, TASK_NAME_SIZE - 1);
}

static void add_leading_cells(struct table *table, const struct stat_result *result,
                              const struct stat_result_row *row, const char *time)
{
    AUTO_FREE char *pid = row->pid ? text_format("%d", row->pid) : text_copy("");

    if (time)
        table_add_cell(table, STYLE_PLAIN, time);
    table_add_cell(table, STYLE_PLAIN, pid);
    table_add_cell(table, STYLE_PLAIN, row->pid ? row->name : result->run_count ? "mean" : "total");
}

static int by_count(const void *one, const void *other, void *counts)
{
    size_t first = *(const size_t *)one, second = *(const size_t *)other;
    const struct estimate *of = counts;

    return COMPARE(of[second].value, of[first].value) ?: COMPARE(first, second);
}

static void print_tracepoints(const struct stat_printer *printer, const struct stat_result *result,
                              const char *time)
{
    const struct counter_plan *plan = result->plan;
    struct text_page page = {.out = printer->out, .width = terminal_width(fileno(printer->out))};
    AUTO_FREE size_t *order = allocate(plan->count, sizeof(*order));
    AUTO(table) struct table table = {0};

    add_leading_columns(&table, time);
    table_add_column(&table, "count", COLUMN_NUMBER, 0);
    if (result->run_count)
        table_add_column(&table, "std. deviation", COLUMN_NUMBER, 0);
    table_add_column(&table, "tracepoint", COLUMN_FIXED, 0);
    for (size_t line = 0; line < line_count(result); line++) {
        const struct stat_result_row *row = line_at(result, line);
        size_t count = 0;

        for (size_t event = 0; event < plan->count; event++)
            if (plan->events[event].event.is_tracepoint && row->counts[event].value > 0)
                order[count++] = event;
        qsort_r(order, count, sizeof(*order), by_count, row->counts);
        for (size_t i = 0; i < count; i++) {
            add_leading_cells(&table, result, row, time);
            add_count(&table, result, row, order[i]);
            if (result->run_count)
                add_number(&table, false, 100 * result->spreads[order[i]], 1, "%");
            table_add_cell(&table, STYLE_PLAIN, plan->events[order[i]].event.name);
        }
    }
    table_print(&table, &page);
}

static void print_table(struct stat_printer *printer, const struct stat_result *result,
                        const char *time)
{
    struct text_page page = {.out = printer->out, .width = terminal_width(fileno(printer->out))};
    AUTO(array) column_list columns = {0};
    AUTO(table) struct table table = {0};
    uint64_t layout = 0;

    add_leading_columns(&table, time);
    add_columns(&table, result, time ? strlen("9,999,999,999") : 0, &columns);
    for (size_t line = 0; line < line_count(result); line++) {
        const struct stat_result_row *row = line_at(result, line);

        add_leading_cells(&table, result, row, time);
        ARRAY_EACH (column, &columns)
            column->add_cell(&table, result, row, column->index);
    }
    if (result->run_count)
        add_spreads(&table, result, &columns);
    ARRAY_EACH (column, &table.columns)
        layout = hash_after(layout, &column->width, sizeof(column->width));
    table_print_in_blocks(&table, &page, table.columns.count - columns.count,
                          line_count(result) == 1 && layout == printer->last_layout);
    printer->last_layout = layout;
}

static void print_tables(struct stat_printer *printer, const struct stat_result *result,
                         const char *time)
{
    bool lists = lists_tracepoints(result->plan);
    bool has_columns = counter_plan_tracepoints(result->plan) < result->plan->count || !lists;

    if (has_columns)
        print_table(printer, result, time);
    if (!lists)
        return;
    if (has_columns)
        putc('\n', printer->out);
    print_tracepoints(printer, result, time);
    printer->last_layout = 0;
}

static void print_unlisted(FILE *out, const struct stat_result *result)
{
    size_t count = 0;

    for (size_t event = 0; event < result->plan->count; event++)
        count += result->plan->events[event].event.is_tracepoint &&
                 result->total.counts[event].value == 0;
    if (count && lists_tracepoints(result->plan))
        fprintf(out, "%zu of the tracepoints counted 0\n", count);
}

/* What the reader must know about an event's counts, or NULL. */
static char *remark_on(const struct stat_result *result, size_t event)
{
    const struct planned_event *planned = &result->plan->events[event];

    if (planned->is_term)
        return NULL;
    if (!result->is_available[event])
        return text_format("unavailable: %s", planned->reason);
    if (planned->source == SOURCE_PROC)
        return text_format("from /proc, which can miss short-lived threads and children: %s",
                           planned->reason);
    if (planned->is_narrowed)
        return text_copy(
            "user mode only: counting the kernel takes root, or perf_event_paranoid 1");
    return NULL;
}

/* Events with the same remark share a line. */
static void print_remarks(FILE *out, const struct stat_result *result)
{
    AUTO_FREE char **remarks = allocate(result->plan->count, sizeof(*remarks));

    for (size_t event = 0; event < result->plan->count; event++)
        remarks[event] = remark_on(result, event);
    for (size_t event = 0; event < result->plan->count; event++) {
        AUTO_FREE char *remark = remarks[event];

        if (!remark)
            continue;
        fputs(result->plan->events[event].event.name, out);
        for (size_t other = event + 1; other < result->plan->count; other++) {
            if (remarks[other] && text_equal(remarks[other], remark)) {
                fprintf(out, ", %s", result->plan->events[other].event.name);
                free(TAKE(remarks[other]));
            }
        }
        fprintf(out, ": %s\n", remark);
    }
}

static void print_scaling(FILE *out, const struct stat_result *result)
{
    double least = 1;

    for (size_t line = 0; line < line_count(result); line++)
        for (size_t event = 0; event < result->plan->count; event++)
            least = fmin(least, line_at(result, line)->counts[event].coverage);
    if (least < 1)
        fprintf(out,
                SCALED_MARK " scaled: events were multiplexed on too few counters, and counted for "
                            "as little as %.0f%% of the time\n",
                floor(100 * least));
    if (least == 0)
        fputs("A count is unavailable where its event never got a turn; totals leave it out.\n",
              out);
}

static void print_topdown_remark(FILE *out, const struct counter_plan *plan)
{
    if (plan->wants_topdown && !plan->topdown)
        fprintf(out, "top-down: unavailable: %s\n", plan->topdown_blocker);
    else if (plan->topdown && plan->topdown->caveat)
        fprintf(out, "top-down for %s: %s\n", plan->topdown->name, plan->topdown->caveat);
}

static void print_interval(struct stat_printer *printer, const struct stat_result *result,
                           int64_t end)
{
    AUTO_FREE char *time = text_format("%.3f", (double)end / SECOND);

    print_tables(printer, result, time);
}

static void print_summary(struct stat_printer *printer, const struct stat_result *result)
{
    print_tables(printer, result, NULL);
    fprintf(printer->out, "\n%.3f s elapsed", (double)result->length / SECOND);
    if (result->run_count)
        fprintf(printer->out, ", the mean of %zu runs with a standard deviation of %.1f%%",
                result->run_count, 100 * result->length_spread);
    putc('\n', printer->out);
    print_unlisted(printer->out, result);
    print_scaling(printer->out, result);
    print_remarks(printer->out, result);
    print_topdown_remark(printer->out, result->plan);
}

const struct stat_format stat_as_text = {print_interval, print_summary};
