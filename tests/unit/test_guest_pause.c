#include "agent/clocks/guest_pause.h"
#include "tests/unit/unit.h"

static void test_a_jump_shows_once_and_outlasts_a_slow_reading(UNUSED void **state)
{
    struct clock_offsets known = {100 * SECOND, 7 * SECOND};
    struct clock_offsets slow = {0, 7 * SECOND}, later = {104 * SECOND, 7 * SECOND};

    assert_int_equal(clock_offsets_update(&known, slow), 0);
    assert_int_equal(clock_offsets_update(&known, later), 4 * SECOND);
    assert_int_equal(clock_offsets_update(&known, later), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_jump_shows_once_and_outlasts_a_slow_reading),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
