/* What a later agent makes of a backlog that was saved. */
#include "agent/uplink/backlog.h"
#include "tests/unit/unit.h"

#define HOST_LEAD HOUR /* of the collector's clock over the guest's wall clock */
#define RING_LOSSES 7

/* Each batch is a segment, and began that long ago. */
static void add_batch(struct backlog *backlog, uint64_t number, int64_t age, int64_t monotonic)
{
    Virtprof__Batch batch = VIRTPROF__BATCH__INIT;
    Virtprof__Loss loss = VIRTPROF__LOSS__INIT;
    struct error error;

    loss.cause = VIRTPROF__CAUSE__CAUSE_RING_FULL;
    loss.count = RING_LOSSES;
    batch.number = batch.segment_start = number;
    batch.start_wall_ns = clock_wall() - age;
    batch.start_monotonic_ns = monotonic;
    batch.losses = (Virtprof__Loss *[]){&loss};
    batch.n_losses = 1;
    assert_true(backlog_add(backlog, &batch, &error));
}

static struct backlog *new_backlog(size_t limit)
{
    struct error error;

    return must_have(backlog_new(limit, &error));
}

static struct backlog *restore_and_greet(struct backlog *saved, bool is_of_this_boot)
{
    struct backlog *restored = backlog_restore(backlog_state(saved), is_of_this_boot);
    Virtprof__Greeting nothing_stored = VIRTPROF__GREETING__INIT;

    for (struct backlog_frame frame = {0};
         (frame = backlog_frame_after(saved, frame.number)).bytes;)
        backlog_restore_segment(restored, frame.bytes, frame.size);
    backlog_set_clock(restored, clock_wall() + HOST_LEAD, clock_monotonic());
    assert_false(backlog_resume(restored, &nothing_stored));
    return restored;
}

static int64_t hours_ago(const Virtprof__Message *message)
{
    return (clock_wall() + HOST_LEAD - message->host_start_ns + HOUR / 2) / HOUR;
}

static void test_batches_of_an_earlier_boot_are_dated_by_the_wall_clock(UNUSED void **state)
{
    AUTO(backlog) struct backlog *saved = new_backlog(MIB);

    add_batch(saved, 1, 5 * HOUR, 400 * DAY);

    AUTO(backlog) struct backlog *restored = restore_and_greet(saved, false);

    assert_int_equal(hours_ago(backlog_next(restored)), 5);
}

static void test_batches_of_this_boot_ignore_a_wall_clock_that_was_wrong(UNUSED void **state)
{
    AUTO(backlog) struct backlog *saved = new_backlog(MIB);

    add_batch(saved, 1, 400 * DAY, clock_monotonic() - 3 * HOUR);

    AUTO(backlog) struct backlog *restored = restore_and_greet(saved, true);

    assert_int_equal(hours_ago(backlog_next(restored)), 3);
}

static void test_a_collectors_clock_that_was_heard_outlasts_a_boot(UNUSED void **state)
{
    AUTO(backlog) struct backlog *saved = new_backlog(MIB);

    backlog_set_clock(saved, clock_wall() + HOST_LEAD - 9 * HOUR, HOUR);
    add_batch(saved, 1, 400 * DAY, 3 * HOUR);

    AUTO(backlog) struct backlog *restored = restore_and_greet(saved, false);

    assert_int_equal(hours_ago(backlog_next(restored)), 7);
}

static void test_batches_too_old_to_be_dated_are_dropped_and_told_of(UNUSED void **state)
{
    AUTO(backlog) struct backlog *saved = new_backlog(MIB);

    add_batch(saved, 1, 31 * DAY, 0);
    add_batch(saved, 2, DAY, 30 * DAY);

    AUTO(backlog) struct backlog *restored = restore_and_greet(saved, false);
    const Virtprof__Batch *batch = backlog_next(restored)->batch;

    assert_int_equal(batch->number, 2);
    assert_int_equal(batch->losses[0]->count, 2 * RING_LOSSES);
}

static void test_losses_are_told_once_whether_or_not_they_had_been_sent(UNUSED void **state)
{
    AUTO(backlog) struct backlog *saved = new_backlog(1);

    for (uint64_t number = 1; number <= 3; number++)
        add_batch(saved, number, 0, clock_monotonic());
    for (int times_sent = 0; times_sent < 2; times_sent++) {
        AUTO(backlog) struct backlog *restored = restore_and_greet(saved, true);

        assert_int_equal(backlog_next(restored)->batch->losses[0]->count, 3 * RING_LOSSES);
        backlog_acknowledge(restored, 3);
        assert_true(backlog_is_settled(restored));
        backlog_next(saved);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_batches_of_an_earlier_boot_are_dated_by_the_wall_clock),
        cmocka_unit_test(test_batches_of_this_boot_ignore_a_wall_clock_that_was_wrong),
        cmocka_unit_test(test_a_collectors_clock_that_was_heard_outlasts_a_boot),
        cmocka_unit_test(test_batches_too_old_to_be_dated_are_dropped_and_told_of),
        cmocka_unit_test(test_losses_are_told_once_whether_or_not_they_had_been_sent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
