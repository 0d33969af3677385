#include "agent/stat/stat_print.h"
#include "common/clock.h"
#include "common/text.h"

#include <jansson.h>
#include <math.h>

static const char *const ratio_keys[RATIO_COUNT] = {
    [RATIO_CPUS] = "cpus",
    [RATIO_IPC] = "ipc",
    [RATIO_CACHE_MISSES] = "cache_miss_ratio",
    [RATIO_BRANCH_MISSES] = "branch_miss_ratio",
};

static const char *const share_keys[SHARE_COUNT] = {
    [SHARE_RETIRING] = "retiring",       [SHARE_BAD_SPECULATION] = "bad_speculation",
    [SHARE_FRONTEND] = "frontend_bound", [SHARE_BACKEND] = "backend_bound",
    [SHARE_SIBLING] = "smt_contention",
};

static json_t *text_or_null(const char *text)
{
    AUTO_FREE char *printable = text ? text_printable(text) : NULL;

    return printable ? json_string(printable) : json_null();
}

static json_t *real_or_null(double number)
{
    return isnan(number) ? json_null() : json_real(number);
}

static json_t *count_or_null(double count)
{
    return count < (double)INT64_MAX ? json_integer((json_int_t)count) : json_null();
}

static json_t *shares_json(const struct stat_result_row *row)
{
    json_t *shares = json_object();

    for (int share = 0; share < SHARE_COUNT; share++)
        json_object_set_new(shares, share_keys[share], real_or_null(row->shares[share]));
    json_object_set_new(shares, "coverage", json_real(row->topdown_coverage));
    return shares;
}

/* Adds a row's figures to `object`, and returns it. */
static json_t *with_figures(json_t *object, const struct counter_plan *plan,
                            const struct stat_result_row *row)
{
    json_t *counts = json_object(), *scaled = json_object();

    for (size_t i = 0; i < plan->count; i++) {
        const char *name = plan->events[i].event.name;

        if (plan->events[i].is_term)
            continue;
        json_object_set_new(counts, name, count_or_null(row->counts[i].value));
        if (row->counts[i].coverage < 1)
            json_object_set_new(scaled, name, json_real(row->counts[i].coverage));
    }
    json_object_set_new(object, "counts", counts);
    json_object_set_new(object, "scaled", scaled);
    for (int ratio = 0; ratio < RATIO_COUNT; ratio++)
        json_object_set_new(object, ratio_keys[ratio], real_or_null(row->ratios[ratio]));
    if (plan->wants_topdown)
        json_object_set_new(object, "topdown", plan->topdown ? shares_json(row) : json_null());
    return object;
}

static json_t *events_json(const struct stat_result *result)
{
    json_t *events = json_array();

    for (size_t i = 0; i < result->plan->count; i++) {
        const struct planned_event *planned = &result->plan->events[i];
        bool is_available = result->is_available[i];
        bool is_from_perf = is_available && planned->source == SOURCE_PERF;
        const char *source = is_from_perf ? "perf" : "proc";

        if (planned->is_term)
            continue;
        json_array_append_new(
            events,
            json_pack("{so ss so sb ss so}", "name", text_or_null(planned->event.name), "status",
                      is_available ? "counted" : "unavailable", "source",
                      text_or_null(is_available ? source : NULL), "user_only",
                      planned->is_narrowed || (is_available && planned->event.attr.exclude_kernel &&
                                               !planned->event.is_clock),
                      "unit", planned->event.is_clock ? "ns" : "events", "reason",
                      text_or_null(is_from_perf ? NULL : planned->reason)));
    }
    return events;
}

static json_t *topdown_json(const struct counter_plan *plan)
{
    if (!plan->topdown)
        return json_pack("{ss so}", "status", "unavailable", "reason",
                         text_or_null(plan->topdown_blocker));
    return json_pack("{ss ss so}", "status", "counted", "model", plan->topdown->name, "caveat",
                     text_or_null(plan->topdown->caveat));
}

static void add_spreads(json_t *whole, const struct stat_result *result)
{
    json_t *spreads = json_object();

    for (size_t i = 0; i < result->plan->count; i++)
        if (!result->plan->events[i].is_term)
            json_object_set_new(spreads, result->plan->events[i].event.name,
                                real_or_null(result->spreads[i]));
    json_object_set_new(whole, "runs", json_integer((json_int_t)result->run_count));
    json_object_set_new(whole, "spread", spreads);
    json_object_set_new(whole, "seconds_spread", json_real(result->length_spread));
}

static void print_stat_result(FILE *out, const char *type, const struct stat_result *result,
                              int64_t end)
{
    json_t *processes = json_array();

    for (size_t i = 0; i < result->rows.count; i++) {
        const struct stat_result_row *row = &result->rows.items[i];
        json_t *process = json_pack("{si so sb}", "pid", row->pid, "name", text_or_null(row->name),
                                    "ended", row->has_ended);

        json_array_append_new(processes, with_figures(process, result->plan, row));
    }

    json_t *whole = must_have(
        json_pack("{ss sf sf so so so}", "type", type, "time", (double)end / SECOND, "seconds",
                  (double)result->length / SECOND, "events", events_json(result), "processes",
                  processes, "total", with_figures(json_object(), result->plan, &result->total)));

    if (result->run_count)
        add_spreads(whole, result);
    if (result->plan->wants_topdown)
        json_object_set_new(whole, "topdown", topdown_json(result->plan));
    json_dumpf(whole, out, JSON_REAL_PRECISION(9));
    fputc('\n', out);
    json_decref(whole);
}

static void print_interval(struct stat_printer *printer, const struct stat_result *result,
                           int64_t end)
{
    print_stat_result(printer->out, "interval", result, end);
}

static void print_summary(struct stat_printer *printer, const struct stat_result *result)
{
    print_stat_result(printer->out, "summary", result, result->length);
}

const struct stat_format stat_as_json = {print_interval, print_summary};
