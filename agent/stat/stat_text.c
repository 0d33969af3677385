#include "agent/stat/stat_print.h"
#include "common/clock.h"
#include "common/terminal.h"
#include "common/text.h"
#include "common/utf8.h"

#include <math.h>
#include <string.h>

#define COLUMN_LIMIT (PLAN_LIMIT + RATIO_COUNT + SHARE_COUNT)
#define CELL_SIZE 40
#define LEAST_NAME_WIDTH (TASK_NAME_SIZE - 1)
#define SCALED_MARK "~"

struct column {
    const char *title;
    void (*write)(const struct stat_result *result, const struct stat_result_row *row, size_t index,
                  char *cell);
    size_t index; /* of the event, ratio or share */
    int width;
};

struct stat_table {
    const struct stat_result *result;
    char time[16]; /* starts each line of an interval; or empty */
    int name_width;
    struct column columns[COLUMN_LIMIT];
    size_t count;
};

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

/* With commas between the thousands. */
static void write_number(char *cell, bool is_scaled, double number, int decimals, const char *unit)
{
    char plain[CELL_SIZE / 2 + 8];

    if (isnan(number)) {
        snprintf(cell, CELL_SIZE, "-");
        return;
    }
    snprintf(plain, sizeof(plain), "%.*f%s", decimals, number, unit);
    cell = stpcpy(cell, is_scaled ? SCALED_MARK : "");
    for (size_t i = 0, digits = strspn(plain, "0123456789"); plain[i]; i++) {
        if (i > 0 && i < digits && (digits - i) % 3 == 0)
            *cell++ = ',';
        *cell++ = plain[i];
    }
    *cell = '\0';
}

static void write_count(const struct stat_result *result, const struct stat_result_row *row,
                        size_t event, char *cell)
{
    struct estimate count = row->counts[event];

    if (isnan(count.value))
        snprintf(cell, CELL_SIZE, "unavailable");
    else if (result->plan->events[event].event.is_clock)
        write_number(cell, count.coverage < 1, count.value / MILLISECOND, 1, " ms");
    else
        write_number(cell, count.coverage < 1, count.value, 0, "");
}

static void write_ratio(UNUSED const struct stat_result *result, const struct stat_result_row *row,
                        size_t ratio, char *cell)
{
    if (ratio_columns[ratio].is_percentage)
        write_number(cell, false, 100 * row->ratios[ratio], 2, "%");
    else
        write_number(cell, false, row->ratios[ratio], 2, "");
}

static void write_share(UNUSED const struct stat_result *result, const struct stat_result_row *row,
                        size_t share, char *cell)
{
    write_number(cell, row->topdown_coverage < 1, 100 * row->shares[share], 1, "%");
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

static void add_column(struct stat_table *table, struct column column)
{
    column.width = MAX(column.width, (int)strlen(column.title));
    for (size_t line = 0; line < line_count(table->result); line++) {
        char cell[CELL_SIZE];

        column.write(table->result, line_at(table->result, line), column.index, cell);
        column.width = MAX(column.width, (int)strlen(cell));
    }
    table->columns[table->count++] = column;
}

static void lay_out(struct stat_table *table)
{
    const struct stat_result *result = table->result;
    int steady_width = *table->time ? (int)strlen("9,999,999,999") : 0;

    table->name_width = LEAST_NAME_WIDTH;
    ARRAY_EACH (row, &result->rows) {
        AUTO_FREE char *name = text_printable(row->name);

        table->name_width = MAX(table->name_width, (int)utf8_width(name));
    }
    for (size_t event = 0; event < result->plan->count; event++) {
        const struct planned_event *planned = &result->plan->events[event];

        if (planned->is_term || !result->is_available[event])
            continue;
        add_column(table, (struct column){planned->event.name, write_count, event, steady_width});
        for (size_t ratio = 0; ratio < RATIO_COUNT; ratio++)
            if (result->ratio_follows[ratio] == event)
                add_column(table,
                           (struct column){ratio_columns[ratio].title, write_ratio, ratio, 0});
    }
    for (size_t share = 0; result->plan->topdown && share < SHARE_COUNT; share++)
        if (topdown_gives(result->plan->topdown, share))
            add_column(table, (struct column){share_titles[share], write_share, share, 0});
}

static void start_line(struct buffer *line, const char *time, const char *pid, const char *name,
                       int name_width)
{
    buffer_printf(line, "%*s%7s  %s%*s", *time ? 9 : 0, time, pid, name,
                  name_width - (int)utf8_width(name), "");
}

static void print_line(FILE *out, const struct stat_table *table, const struct stat_result_row *row,
                       size_t first, size_t end)
{
    AUTO(buffer) struct buffer line = {0};
    AUTO_FREE char *name = text_printable(row->pid ? row->name : "total");
    AUTO_FREE char *pid = row->pid ? text_format("%d", row->pid) : text_copy("");

    start_line(&line, table->time, pid, name, table->name_width);
    for (const struct column *column = &table->columns[first]; column < &table->columns[end];
         column++) {
        char cell[CELL_SIZE];

        column->write(table->result, row, column->index, cell);
        buffer_printf(&line, "  %*s", column->width, cell);
    }
    fprintf(out, "%s\n", buffer_text(&line));
}

/* Prints as many columns from `first` as the terminal has room for, and returns the next. */
static size_t print_block(struct stat_printer *printer, const struct stat_table *table,
                          size_t first)
{
    size_t room = terminal_width(fileno(printer->out)), end = first;
    AUTO(buffer) struct buffer header = {0};

    start_line(&header, *table->time ? "time " : "", "PID", "process", table->name_width);
    for (; end < table->count; end++) {
        const struct column *column = &table->columns[end];

        if (end > first && header.size + 2 + column->width > room)
            break;
        buffer_printf(&header, "  %*s", column->width, column->title);
    }
    if (line_count(table->result) > 1 ||
        !text_equal(buffer_text(&header), buffer_text(&printer->last_header)))
        fprintf(printer->out, "\n%s\n", buffer_text(&header));
    printer->last_header.size = 0;
    buffer_append(&printer->last_header, header.bytes, header.size);

    for (size_t line = 0; line < line_count(table->result); line++)
        print_line(printer->out, table, line_at(table->result, line), first, end);
    return end;
}

static void print_table(struct stat_printer *printer, struct stat_table *table)
{
    lay_out(table);
    for (size_t column = 0; column < table->count;)
        column = print_block(printer, table, column);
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
    char *remarks[PLAN_LIMIT] = {0};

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
    struct stat_table table = {.result = result};

    snprintf(table.time, sizeof(table.time), "%.3f ", (double)end / SECOND);
    print_table(printer, &table);
}

static void print_summary(struct stat_printer *printer, const struct stat_result *result)
{
    struct stat_table table = {.result = result};

    print_table(printer, &table);
    fprintf(printer->out, "\n%.3f s elapsed\n", (double)result->length / SECOND);
    print_scaling(printer->out, result);
    print_remarks(printer->out, result);
    print_topdown_remark(printer->out, result->plan);
}

const struct stat_format stat_as_text = {print_interval, print_summary};
