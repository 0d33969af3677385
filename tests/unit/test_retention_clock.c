#include "common/clock.h"
#include "host/collector/retention_clock.h"
#include "tests/unit/unit.h"

#define START (20000 * DAY)
#define RETAIN (14 * DAY)
#define YEAR (365 * DAY)

struct machine {
    struct retention_clock clock;
    int64_t time; /* the true one */
};

/* Runs hour by hour with the wall clock off by `offset`. Returns how far off the result is. */
static int64_t run(struct machine *machine, int64_t duration, int64_t offset)
{
    int64_t now = 0;

    for (int64_t end = machine->time + duration; machine->time < end;) {
        machine->time += HOUR;
        now = retention_clock_advance(&machine->clock, HOUR, machine->time + offset, RETAIN);
    }
    return now - machine->time;
}

static void test_small_step_is_followed(UNUSED void **state)
{
    struct machine machine = {{.time = START}, START};

    assert_int_equal(run(&machine, HOUR, MINUTE), MINUTE);
}

static void test_jump_ahead_is_believed_after_the_retention_period(UNUSED void **state)
{
    struct machine machine = {{.time = START}, START};

    assert_int_equal(run(&machine, RETAIN, YEAR), 0);
    assert_int_equal(run(&machine, HOUR, YEAR), YEAR);
}

static void test_jumps_that_are_undone_do_not_add_up(UNUSED void **state)
{
    struct machine machine = {{.time = START}, START};

    for (int i = 0; i < 3; i++) {
        assert_int_equal(run(&machine, RETAIN, YEAR), 0);
        assert_int_equal(run(&machine, HOUR, 0), 0);
    }
}

static void test_second_jump_is_not_believed_with_the_first(UNUSED void **state)
{
    struct machine machine = {{.time = START}, START};

    run(&machine, RETAIN, DAY);
    assert_int_equal(run(&machine, HOUR, YEAR), DAY);
}

static void test_return_from_a_jump_back_is_no_jump(UNUSED void **state)
{
    struct machine machine = {{.time = START}, START};

    assert_int_equal(run(&machine, HOUR, -YEAR), -YEAR);
    assert_int_equal(run(&machine, HOUR, 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small_step_is_followed),
        cmocka_unit_test(test_jump_ahead_is_believed_after_the_retention_period),
        cmocka_unit_test(test_jumps_that_are_undone_do_not_add_up),
        cmocka_unit_test(test_second_jump_is_not_believed_with_the_first),
        cmocka_unit_test(test_return_from_a_jump_back_is_no_jump),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
