#include "agent/clocks/steal_check.h"
#include "common/clock.h"
#include "tests/unit/unit.h"

/* The readings are from later than any tick, so none is taken from this machine. */
static void advance(struct steal_check *check, uint64_t steal)
{
    struct cpu_times one = {SECOND, steal};

    steal_check_advance(check, &(cpu_table){&one, 1, 1}, HOUR);
}

static int confirmed_of(struct steal_check *check, int ticks, int64_t late)
{
    int count = 0;

    while (ticks--)
        count += steal_check_confirms(check, 0, SECOND, late);
    return count;
}

static void test_late_ticks_are_steal_time_only_as_far_as_the_clock_went(UNUSED void **state)
{
    struct steal_check check = {0};

    advance(&check, 5 * SECOND);
    assert_int_equal(confirmed_of(&check, 1, 50 * MILLISECOND), 0);
    assert_int_equal(confirmed_of(&check, 100, 5 * MILLISECOND),
                     2); /* within a step of the clock */
    advance(&check, 5 * SECOND + 200 * MILLISECOND);
    assert_int_equal(confirmed_of(&check, 100, 5 * MILLISECOND), 40);
    steal_check_release(&check);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_late_ticks_are_steal_time_only_as_far_as_the_clock_went),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
