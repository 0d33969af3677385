/* The size of ring buffers, and records that bring their own copy of the stack. */
#include "agent/perf/event_attr.h"
#include "agent/perf/perf_record.h"
#include "agent/perf/ring_size.h"
#include "tests/unit/unit.h"

#define SAMPLE_TYPE \
    (RECORD_FIELDS | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

static void test_a_stream_on_32_cpus_takes_32_mib_and_has_room_for_100_ms(UNUSED void **state)
{
    struct ring_demand demand = {.rate = 99, .cpu_count = 32, .fits_copies = true};
    struct ring_size size = ring_size_for(demand);

    assert_int_equal(size.bytes * demand.cpu_count, 32 * MIB);
    assert_true((size.bytes - size.watermark) / RECORD_SIZE_LIMIT > demand.rate / 10);
}

static void test_rings_stay_large_where_samples_are_large_or_many(UNUSED void **state)
{
    static const struct {
        struct ring_demand demand;
        size_t bytes;
    } cases[] = {
        {{.rate = 99, .cpu_count = 16, .fits_copies = true}, 2 * MIB},
        {{.rate = 99, .cpu_count = 32}, 2 * MIB},
        {{.rate = 999, .cpu_count = 32, .fits_copies = true}, 4 * MIB},
        {{.rate = 99, .cpu_count = 32, .has_waits = true, .fits_copies = true}, 4 * MIB},
        {{.rate = 99, .cpu_count = 2, .has_others = true, .fits_copies = true}, 16 * MIB},
    };

    TABLE_EACH (one, cases) {
        assert_int_equal(ring_size_for(one->demand).bytes, one->bytes);
        assert_int_equal(ring_size_for(one->demand).watermark, one->bytes / 2);
    }
}

static void test_a_stack_in_the_payload_outlasts_a_move_out_of_the_ring(UNUSED void **state)
{
    static const uint64_t head[] = {7, 1000, 1, 0}, abi = PERF_SAMPLE_REGS_ABI_64;
    static const uint32_t raw[] = {28, SECTION_STACK, 16, 1, 2, 3, 4, 0};
    static const uint64_t registers[REGISTER_COUNT];
    AUTO(buffer) struct buffer bytes = {0};
    AUTO(buffer) struct buffer moved = {0};
    struct perf_record record;

    buffer_append(&bytes, &(struct perf_event_header){.type = PERF_RECORD_SAMPLE}, 8);
    buffer_append(&bytes, head, sizeof(head));
    buffer_append(&bytes, raw, sizeof(raw));
    buffer_append(&bytes, &abi, sizeof(abi));
    buffer_append(&bytes, registers, __builtin_popcountll(REGISTERS_SAMPLED) * sizeof(*registers));
    perf_record_copy_compact(bytes.bytes, bytes.size, SAMPLE_TYPE, &moved);
    perf_record_parse(moved.bytes, moved.size, SAMPLE_TYPE, &record);
    assert_true(record.sample.has_user);
    assert_int_equal(record.sample.user.stack_size, 16);
    assert_memory_equal(record.sample.user.stack, &raw[3], 16);
}

static void test_no_event_asks_for_a_copy_of_no_bytes(UNUSED void **state)
{
    struct perf_event_attr attr = {.sample_type = SAMPLE_TYPE, .sample_stack_user = 16 * KIB};

    event_attr_limit_stack(&attr, 32 * KIB);
    assert_int_equal(attr.sample_stack_user, 16 * KIB);
    assert_int_equal(attr.sample_type, SAMPLE_TYPE);
    event_attr_limit_stack(&attr, 0);
    assert_int_equal(attr.sample_stack_user, 0);
    assert_int_equal(attr.sample_type, SAMPLE_TYPE & ~PERF_SAMPLE_STACK_USER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stream_on_32_cpus_takes_32_mib_and_has_room_for_100_ms),
        cmocka_unit_test(test_rings_stay_large_where_samples_are_large_or_many),
        cmocka_unit_test(test_a_stack_in_the_payload_outlasts_a_move_out_of_the_ring),
        cmocka_unit_test(test_no_event_asks_for_a_copy_of_no_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
