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
static size_t find_whole(const struct plan *plan, enum ratio ratio, size_t part)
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

static size_t find_part(const struct plan *plan, enum ratio ratio)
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

static void derive_ratios(const struct sheet *sheet, struct sheet_row *row)
{
    const struct plan *plan = sheet->plan;

    for (int ratio = 0; ratio < RATIO_COUNT; ratio++) {
        size_t part = sheet->ratio_follows[ratio];

        row->ratios[ratio] = NAN;
        if (part == PLAN_NONE)
            continue;

        double whole = ratio == RATIO_CPUS ? (double)sheet->length
                                           : row->counts[find_whole(plan, ratio, part)].value;

        if (whole > 0)
            row->ratios[ratio] = row->counts[part].value / whole;
    }
}

static void derive_shares(const struct plan *plan, struct sheet_row *row)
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

static struct reading reading_between(const struct tally *from, const struct tally *to, size_t row,
                                      size_t event)
{
    struct reading last = to->rows.items[row].readings[event];
    struct reading first =
        row < from->rows.count ? from->rows.items[row].readings[event] : (struct reading){0};

    return (struct reading){
        .value = growth(first.value, last.value),
        .enabled = growth(first.enabled, last.enabled),
        .running = growth(first.running, last.running),
    };
}

/* A process that never ran has truly counted zero. One that ran without a counter is unknown. */
static struct estimate estimate_of(struct reading reading)
{
    double coverage = reading.enabled ? (double)reading.running / (double)reading.enabled : 1;

    if (coverage >= FULL_COVERAGE)
        return (struct estimate){(double)reading.value, 1};
    return (struct estimate){coverage > 0 ? round((double)reading.value / coverage) : NAN,
                             coverage};
}

static bool is_available(const struct plan *plan, const struct tally *tally, size_t event)
{
    if (!plan->events[event].is_unproven)
        return plan->events[event].source != SOURCE_NONE;
    for (size_t row = 0; row < tally->rows.count; row++)
        if (tally->rows.items[row].readings[event].value > 0)
            return true;
    return false;
}

/* Fills in one event's column. The total is the sum of the rows that are known. */
static void fill_column(struct sheet *sheet, const struct tally *from, const struct tally *to,
                        size_t event)
{
    const struct estimate unknown = {NAN, 1};
    struct estimate *total = &sheet->total.counts[event];
    struct reading sum = {0};
    double value = 0;

    sheet->is_available[event] = is_available(sheet->plan, to, event);
    for (size_t row = 0; row < sheet->rows.count; row++) {
        struct reading reading = reading_between(from, to, row, event);
        struct estimate estimate = sheet->is_available[event] ? estimate_of(reading) : unknown;

        sheet->rows.items[row].counts[event] = estimate;
        value += isnan(estimate.value) ? 0 : estimate.value;
        sum.enabled += reading.enabled;
        sum.running += reading.running;
    }
    *total = sheet->is_available[event] ? estimate_of(sum) : unknown;
    if (!isnan(total->value))
        total->value = value;
}

static bool is_stale(const struct sheet *sheet, const struct tally *from, size_t row)
{
    if (row >= from->rows.count || !from->rows.items[row].has_ended)
        return false;
    for (size_t event = 0; event < sheet->plan->count; event++)
        if (sheet->rows.items[row].counts[event].value > 0)
            return false;
    return true;
}

static int compare_rows(const void *one, const void *other, void *context)
{
    const struct sheet_row *first = one, *second = other;
    const struct sheet *sheet = context;

    for (size_t event = 0; event < sheet->plan->count; event++) {
        /* fmax() puts what is unknown last. */
        int order =
            COMPARE(fmax(second->counts[event].value, -1), fmax(first->counts[event].value, -1));

        if (order != 0)
            return order;
    }
    return COMPARE(first->pid, second->pid);
}

void sheet_make(const struct plan *plan, const struct tally *from, const struct tally *to,
                struct sheet *sheet)
{
    size_t kept = 0;

    *sheet = (struct sheet){.plan = plan, .length = to->time - from->time};
    for (size_t i = 0; i < to->rows.count; i++) {
        const struct tally_row *counted = &to->rows.items[i];
        struct sheet_row row = {.pid = counted->pid, .has_ended = counted->has_ended};

        memcpy(row.name, counted->name, sizeof(row.name));
        ARRAY_PUSH(&sheet->rows, row);
    }
    for (size_t event = 0; event < plan->count; event++)
        fill_column(sheet, from, to, event);
    for (int ratio = 0; ratio < RATIO_COUNT; ratio++)
        sheet->ratio_follows[ratio] = find_part(plan, ratio);

    derive_ratios(sheet, &sheet->total);
    derive_shares(plan, &sheet->total);
    for (size_t i = 0; i < sheet->rows.count; i++) {
        derive_ratios(sheet, &sheet->rows.items[i]);
        derive_shares(plan, &sheet->rows.items[i]);
        if (!is_stale(sheet, from, i))
            sheet->rows.items[kept++] = sheet->rows.items[i];
    }
    sheet->rows.count = kept;
    if (kept > 1)
        qsort_r(sheet->rows.items, kept, sizeof(*sheet->rows.items), compare_rows, sheet);
}

void sheet_release(struct sheet *sheet)
{
    ARRAY_RELEASE(&sheet->rows);
}
