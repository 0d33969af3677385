#include "agent/stat/stat_result.h"

#include <math.h>
#include <string.h>

/* A hybrid processor's counters are read one after another, so their times never quite agree. */
#define FULL_COVERAGE 0.9999

static const struct {
    uint64_t part, whole;
} hardware_ratios[RATIO_COUNT] = {
    [RATIO_IPC] = {PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_CPU_CYCLES},
    [RATIO_CACHE_MISSES] = {PERF_COUNT_HW_CACHE_MISSES, PERF_COUNT_HW_CACHE_REFERENCES},
    [RATIO_BRANCH_MISSES] = {PERF_COUNT_HW_BRANCH_MISSES, PERF_COUNT_HW_BRANCH_INSTRUCTIONS},
};

static bool is_generic(const struct planned_event *planned, uint64_t config)
{
    return planned->source != SOURCE_NONE && planned->event.attr.type == PERF_TYPE_HARDWARE &&
           planned->event.attr.config == config;
}

/* What to divide an event by: the ratio's other event, counted in the same modes. */
static size_t find_whole(const struct counter_plan *plan, enum ratio ratio, size_t part)
{
    const struct perf_event_attr *modes = &plan->events[part].event.attr;

    for (size_t i = 0; i < plan->count; i++) {
        const struct perf_event_attr *attr = &plan->events[i].event.attr;

        if (is_generic(&plan->events[i], hardware_ratios[ratio].whole) &&
            attr->exclude_user == modes->exclude_user &&
            attr->exclude_kernel == modes->exclude_kernel)
            return i;
    }
    return PLAN_NONE;
}

static size_t find_part(const struct counter_plan *plan, enum ratio ratio)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct planned_event *planned = &plan->events[i];

        if (ratio == RATIO_CPUS ? planned->event.is_clock && planned->source != SOURCE_NONE
                                : is_generic(planned, hardware_ratios[ratio].part) &&
                                      find_whole(plan, ratio, i) != PLAN_NONE)
            return i;
    }
    return PLAN_NONE;
}

static void derive_ratios(const struct stat_result *result, struct stat_result_row *row)
{
    const struct counter_plan *plan = result->plan;

    for (int ratio = 0; ratio < RATIO_COUNT; ratio++) {
        size_t part = result->ratio_follows[ratio];

        row->ratios[ratio] = NAN;
        if (part == PLAN_NONE)
            continue;

        double whole = ratio == RATIO_CPUS ? (double)result->length
                                           : row->counts[find_whole(plan, ratio, part)].value;

        if (whole > 0)
            row->ratios[ratio] = row->counts[part].value / whole;
    }
}

static void derive_shares(const struct counter_plan *plan, struct stat_result_row *row)
{
    double terms[TERM_COUNT] = {0};

    for (int share = 0; share < SHARE_COUNT; share++)
        row->shares[share] = NAN;
    if (!plan->topdown)
        return;
    row->topdown_coverage = 1;
    for (int term = 0; term < TERM_COUNT; term++) {
        if (plan->terms[term] == PLAN_NONE)
            continue;
        terms[term] = row->counts[plan->terms[term]].value;
        row->topdown_coverage =
            fmin(row->topdown_coverage, row->counts[plan->terms[term]].coverage);
    }
    topdown_evaluate(plan->topdown, terms, row->shares);
}

static uint64_t growth(uint64_t from, uint64_t to)
{
    return to > from ? to - from : 0;
}

static struct event_count reading_between(const struct counts *from, const struct counts *to,
                                          size_t row, size_t event)
{
    struct event_count last = to->rows.items[row].readings[event];
    struct event_count first =
        row < from->rows.count ? from->rows.items[row].readings[event] : (struct event_count){0};

    return (struct event_count){
        .value = growth(first.value, last.value),
        .enabled = growth(first.enabled, last.enabled),
        .running = growth(first.running, last.running),
    };
}

/* A process that never ran has truly counted zero. One that ran without a counter is unknown. */
static struct estimate estimate_of(struct event_count reading)
{
    double coverage = reading.enabled ? (double)reading.running / (double)reading.enabled : 1;

    if (coverage >= FULL_COVERAGE)
        return (struct estimate){(double)reading.value, 1, (double)reading.running};
    return (struct estimate){coverage > 0 ? round((double)reading.value / coverage) : NAN, coverage,
                             (double)reading.running};
}

static bool is_available(const struct counter_plan *plan, const struct counts *counts, size_t event)
{
    if (!plan->events[event].is_unproven)
        return plan->events[event].source != SOURCE_NONE;
    for (size_t row = 0; row < counts->rows.count; row++)
        if (counts->rows.items[row].readings[event].value > 0)
            return true;
    return false;
}

/* Fills in one event's column. The total is the sum of the rows that are known. */
static void fill_column(struct stat_result *result, const struct counts *from,
                        const struct counts *to, size_t event)
{
    const struct estimate unknown = {NAN, 1, 0};
    struct estimate *total = &result->total.counts[event];
    struct event_count sum = {0};
    double value = 0;

    result->is_available[event] = is_available(result->plan, to, event);
    for (size_t row = 0; row < result->rows.count; row++) {
        struct event_count reading = reading_between(from, to, row, event);
        struct estimate estimate = result->is_available[event] ? estimate_of(reading) : unknown;

        result->rows.items[row].counts[event] = estimate;
        value += isnan(estimate.value) ? 0 : estimate.value;
        sum.enabled += reading.enabled;
        sum.running += reading.running;
    }
    *total = result->is_available[event] ? estimate_of(sum) : unknown;
    if (!isnan(total->value))
        total->value = value;
}

static bool is_stale(const struct stat_result *result, const struct counts *from, size_t row)
{
    if (row >= from->rows.count || !from->rows.items[row].has_ended)
        return false;
    for (size_t event = 0; event < result->plan->count; event++)
        if (result->rows.items[row].counts[event].value > 0)
            return false;
    return true;
}

static int compare_rows(const void *one, const void *other, void *context)
{
    const struct stat_result_row *first = one, *second = other;
    const struct stat_result *result = context;

    for (size_t event = 0; event < result->plan->count; event++) {
        /* fmax() puts what is unknown last. */
        int order =
            COMPARE(fmax(second->counts[event].value, -1), fmax(first->counts[event].value, -1));

        if (order != 0)
            return order;
    }
    return COMPARE(first->pid, second->pid);
}

void stat_result_make(const struct counter_plan *plan, const struct counts *from,
                      const struct counts *to, struct stat_result *result)
{
    size_t kept = 0;

    *result = (struct stat_result){.plan = plan, .length = to->time - from->time};
    result->is_available = allocate(plan->count, sizeof(*result->is_available));
    result->spreads = allocate(plan->count, sizeof(*result->spreads));
    result->estimates = allocate((to->rows.count + 1) * plan->count, sizeof(*result->estimates));
    result->total.counts = result->estimates + to->rows.count * plan->count;
    for (size_t i = 0; i < to->rows.count; i++) {
        const struct counts_row *counted = &to->rows.items[i];
        struct stat_result_row row = {.pid = counted->pid,
                                      .has_ended = counted->has_ended,
                                      .counts = result->estimates + i * plan->count};

        memcpy(row.name, counted->name, sizeof(row.name));
        ARRAY_PUSH(&result->rows, row);
    }
    for (size_t event = 0; event < plan->count; event++)
        fill_column(result, from, to, event);
    for (int ratio = 0; ratio < RATIO_COUNT; ratio++)
        result->ratio_follows[ratio] = find_part(plan, ratio);

    derive_ratios(result, &result->total);
    derive_shares(plan, &result->total);
    for (size_t i = 0; i < result->rows.count; i++) {
        derive_ratios(result, &result->rows.items[i]);
        derive_shares(plan, &result->rows.items[i]);
        if (!is_stale(result, from, i))
            result->rows.items[kept++] = result->rows.items[i];
    }
    result->rows.count = kept;
    if (kept > 1)
        qsort_r(result->rows.items, kept, sizeof(*result->rows.items), compare_rows, result);
}

/* Returns their mean, and sets `spread`. */
static double mean_of(const double *values, size_t count, double *spread)
{
    double mean = 0, squares = 0;

    for (size_t i = 0; i < count; i++)
        mean += values[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    *spread = mean ? sqrt(squares / (double)(count - 1)) / mean : 0;
    return mean;
}

void stat_result_average(struct stat_result *last, const struct stat_result *runs, size_t count)
{
    AUTO_FREE double *values = allocate(count, sizeof(*values));
    struct stat_result_row *mean = &last->total;

    for (size_t event = 0; event < last->plan->count; event++) {
        for (size_t run = 0; run < count; run++) {
            values[run] = runs[run].total.counts[event].value;
            mean->counts[event].coverage =
                fmin(mean->counts[event].coverage, runs[run].total.counts[event].coverage);
        }
        mean->counts[event].value = round(mean_of(values, count, &last->spreads[event]));
    }
    for (size_t run = 0; run < count; run++)
        values[run] = (double)runs[run].length;
    last->length = (int64_t)mean_of(values, count, &last->length_spread);
    last->run_count = count;
    derive_ratios(last, mean);
    derive_shares(last->plan, mean);
    last->rows.count = 0;
}

void stat_result_release(struct stat_result *result)
{
    ARRAY_RELEASE(&result->rows);
    free(TAKE(result->is_available));
    free(TAKE(result->spreads));
    free(TAKE(result->estimates));
}
