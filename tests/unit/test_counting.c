#include "agent/stat/stat_result.h"
#include "common/clock.h"
#include "probe/event/hybrid.h"
#include "tests/unit/unit.h"

#include <math.h>

static struct event parsed(const char *name)
{
    struct event event;
    struct error error;

    if (!event_parse(name, &event, &error))
        fail_msg("%s", error.message);
    return event;
}

static void test_names_aliases_raw_codes_and_modifiers_select_their_events(UNUSED void **state)
{
    assert_int_equal(parsed("cs").attr.config, PERF_COUNT_SW_CONTEXT_SWITCHES);
    assert_int_equal(parsed("LLC-load-misses").attr.config, 0x10002);
    assert_int_equal(parsed("r1a8").attr.type, PERF_TYPE_RAW);
    assert_int_equal(parsed("r1a8").attr.config, 0x1a8);
    assert_true(parsed("cycles:u").attr.exclude_kernel && !parsed("cycles:u").attr.exclude_user);
    assert_true(parsed("cycles:kpp").attr.exclude_user);
    assert_int_equal(parsed("cycles:kpp").attr.precise_ip, 2);
    assert_true(parsed("perf::PERF_COUNT_SW_TASK_CLOCK").is_clock);
}

static void test_hybrid_cores_each_get_their_own_pmu(UNUSED void **state)
{
    struct core_kinds cores = {
        .kinds = {{PERF_TYPE_RAW, {(int[]){0, 1}, 2, 2}}, {10, {(int[]){2}, 1, 1}}}, .count = 2};
    struct event instructions = parsed("instructions"), of_big_cores = parsed("r01a4");
    struct perf_event_attr attr;

    assert_true(core_kinds_select(&cores, &instructions, 2, &attr));
    assert_int_equal(attr.config, UINT64_C(10) << 32 | PERF_COUNT_HW_INSTRUCTIONS);
    of_big_cores.is_of_one_pmu = true;
    assert_true(core_kinds_select(&cores, &of_big_cores, 1, &attr));
    assert_false(core_kinds_select(&cores, &of_big_cores, 2, &attr));
}

static struct counter_plan *plan_of(const char *first, const char *second)
{
    struct counter_plan *plan = NEW(struct counter_plan);

    plan->events = allocate(2, sizeof(*plan->events));
    plan->events[0] = (struct planned_event){.event = parsed(first), .source = SOURCE_PERF};
    plan->events[1] = (struct planned_event){.event = parsed(second), .source = SOURCE_PERF};
    plan->count = 2;
    return plan;
}

static struct stat_result stat_result_of(const struct counter_plan *plan, struct counts_row *rows,
                                         size_t count)
{
    struct stat_result result;

    stat_result_make(plan, &(struct counts){0},
                     &(struct counts){{rows, count, count}, .time = SECOND}, &result);
    return result;
}

static void test_multiplexed_counts_are_scaled_before_ratios_and_totals(UNUSED void **state)
{
    AUTO(counter_plan) struct counter_plan *plan = plan_of("cycles", "instructions");
    struct counts_row rows[] = {
        {.pid = 1, .readings = (struct event_count[]){{100, 80, 80}, {100, 80, 80}}},
        {.pid = 2, .readings = (struct event_count[]){{500, 80, 40}, {500, 80, 20}}},
    };
    AUTO(stat_result) struct stat_result result = stat_result_of(plan, rows, LENGTH(rows));
    const struct stat_result_row *busiest = &result.rows.items[0];

    assert_int_equal(busiest->pid, 2);
    assert_true(busiest->counts[1].value == 2000 && busiest->counts[1].coverage == 0.25);
    assert_true(busiest->ratios[RATIO_IPC] == 2);
    assert_true(result.total.counts[0].value == 1100 && result.total.counts[1].value == 2100);
}

static void test_an_event_that_never_got_a_turn_is_unknown_but_idleness_is_zero(UNUSED void **state)
{
    AUTO(counter_plan) struct counter_plan *plan = plan_of("cycles", "instructions");
    struct counts_row rows[] = {
        {.pid = 1, .readings = (struct event_count[]){{9, 80, 80}, {0, 80, 0}}},
        {.pid = 2, .readings = (struct event_count[2]){{0}}}};
    AUTO(stat_result) struct stat_result result = stat_result_of(plan, rows, LENGTH(rows));

    assert_true(isnan(result.rows.items[0].counts[1].value));
    assert_true(isnan(result.rows.items[0].ratios[RATIO_IPC]));
    assert_true(result.rows.items[1].counts[1].value == 0);
}

static void test_counts_of_different_modes_make_no_ratio(UNUSED void **state)
{
    AUTO(counter_plan) struct counter_plan *plan = plan_of("cycles", "instructions:u");
    struct counts_row row = {.pid = 1,
                             .readings = (struct event_count[]){{100, 80, 80}, {100, 80, 80}}};
    AUTO(stat_result) struct stat_result result = stat_result_of(plan, &row, 1);

    assert_true(isnan(result.total.ratios[RATIO_IPC]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_aliases_raw_codes_and_modifiers_select_their_events),
        cmocka_unit_test(test_hybrid_cores_each_get_their_own_pmu),
        cmocka_unit_test(test_multiplexed_counts_are_scaled_before_ratios_and_totals),
        cmocka_unit_test(test_an_event_that_never_got_a_turn_is_unknown_but_idleness_is_zero),
        cmocka_unit_test(test_counts_of_different_modes_make_no_ratio),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
