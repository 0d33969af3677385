/* The sections that BPF programs send with a sample. */
#include "agent/perf/payload.h"
#include "tests/unit/unit.h"

#define HEADER(tag, size) ((uint64_t)(size) << 32 | (tag))

static void test_sections_are_read_in_any_order_past_unknown_ones(UNUSED void **state)
{
    uint64_t raw[] = {HEADER(SECTION_WAIT, 16),  3, 4, HEADER(999, 16), 5, 6,
                      HEADER(SECTION_PERIOD, 8), 7, 0};
    struct sample_payload payload = payload_parse(cursor_over(raw, sizeof(raw) - 4));

    assert_int_equal(payload.wait.blocked, 3);
    assert_int_equal(payload.wait.runnable, 4);
    assert_int_equal(payload.period, 7);
    assert_int_equal(payload.lateness, 0);
}

static void test_a_section_of_the_wrong_size_or_beyond_the_end_is_not_read(UNUSED void **state)
{
    uint64_t raw[] = {HEADER(SECTION_PERIOD, 16), 1, 2, HEADER(SECTION_WAIT, 16), 3};
    struct sample_payload payload = payload_parse(cursor_over(raw, sizeof(raw)));

    assert_memory_equal(&payload, &(struct sample_payload){0}, sizeof(payload));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sections_are_read_in_any_order_past_unknown_ones),
        cmocka_unit_test(test_a_section_of_the_wrong_size_or_beyond_the_end_is_not_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
