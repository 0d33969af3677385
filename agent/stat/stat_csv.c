/* The totals in the fields of `perf stat -x`, for the scripts that read those. */
#include "agent/stat/stat_print.h"
#include "common/clock.h"

#include <math.h>

static const struct {
    const char *unit;
    double factor;
} metrics[RATIO_COUNT] = {
    [RATIO_CPUS] = {"CPUs utilized", 1},
    [RATIO_IPC] = {"insn per cycle", 1},
    [RATIO_CACHE_MISSES] = {"of all cache refs", 100},
    [RATIO_BRANCH_MISSES] = {"of all branches", 100},
};

static void print_value(FILE *out, const struct stat_result *result, size_t event)
{
    double value = result->total.counts[event].value;

    if (isnan(value))
        fputs(result->is_available[event] ? "<not counted>" : "<not supported>", out);
    else if (result->plan->events[event].event.is_clock)
        fprintf(out, "%.2f", value / MILLISECOND);
    else
        fprintf(out, "%.0f", value);
}

static void print_metric(const struct stat_printer *printer, const struct stat_result *result,
                         size_t event)
{
    for (int ratio = 0; ratio < RATIO_COUNT; ratio++) {
        if (result->ratio_follows[ratio] == event && !isnan(result->total.ratios[ratio])) {
            fprintf(printer->out, "%.3f%s%s\n", metrics[ratio].factor * result->total.ratios[ratio],
                    printer->separator, metrics[ratio].unit);
            return;
        }
    }
    fprintf(printer->out, "%s\n", printer->separator);
}

static void print_line(const struct stat_printer *printer, const struct stat_result *result,
                       size_t event)
{
    const struct planned_event *planned = &result->plan->events[event];
    const struct estimate *count = &result->total.counts[event];
    const char *separator = printer->separator;
    FILE *out = printer->out;

    print_value(out, result, event);
    fprintf(out, "%s%s%s%s%s%s", separator, planned->event.is_clock ? "msec" : "", separator,
            planned->event.name, planned->is_narrowed ? ":u" : "", separator);
    /* perf gives the standard deviation of the mean. */
    if (result->run_count)
        fprintf(out, "%.2f%%%s",
                100 * fmax(result->spreads[event], 0) / sqrt((double)result->run_count), separator);
    fprintf(out, "%.0f%s%.2f%s", count->running, separator, 100 * count->coverage, separator);
    print_metric(printer, result, event);
}

static void print_interval(struct stat_printer *printer, const struct stat_result *result,
                           int64_t end)
{
    for (size_t event = 0; event < result->plan->count; event++) {
        fprintf(printer->out, "%16.9f%s", (double)end / SECOND, printer->separator);
        print_line(printer, result, event);
    }
    printer->has_printed_interval = true;
}

/* After intervals, a script would take the totals for one more. */
static void print_summary(struct stat_printer *printer, const struct stat_result *result)
{
    for (size_t event = 0; event < result->plan->count && !printer->has_printed_interval; event++)
        print_line(printer, result, event);
}

const struct stat_format stat_as_csv = {print_interval, print_summary};
