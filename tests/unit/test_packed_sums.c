#include "host/clickhouse/packed_sums.h"
#include "tests/unit/unit.h"

#define PERIOD 1000
#define HIGHEST_STACK ((1U << 26) - 1)

static void assert_survives(const stack_sum_list *sums)
{
    AUTO(buffer) struct buffer packed = {0};
    AUTO(array) stack_sum_list read = {0};

    stack_sums_pack(sums, PERIOD, &packed);
    assert_true(stack_sums_unpack(cursor_over_buffer(&packed), PERIOD, &read));
    assert_int_equal(read.count, sums->count);
    for (size_t i = 0; i < read.count; i++) {
        assert_int_equal(read.items[i].stack, sums->items[i].stack);
        assert_int_equal(read.items[i].total.count, sums->items[i].total.count);
        assert_int_equal(read.items[i].total.weight, sums->items[i].total.weight);
    }
    assert_false(stack_sums_unpack(cursor_over(packed.bytes, packed.size - 1), PERIOD, &read));
}

static void test_sums_of_every_size_come_back(UNUSED void **state)
{
    for (unsigned bits = 0; bits < 40; bits++) {
        AUTO(array) stack_sum_list sums = {0};
        uint32_t stack = 0;

        for (uint64_t i = 0; i < 40; i++) {
            uint64_t count = i % 9 ? UINT64_C(1) << bits : 1;

            ARRAY_PUSH(&sums, (struct stack_sum){stack, {count * PERIOD, count}});
            stack += i % 7 ? 1U << bits / 2 : 1;
        }
        ARRAY_PUSH(&sums, (struct stack_sum){HIGHEST_STACK, {PERIOD, 1}});
        assert_survives(&sums);
        sums.items[3].total.weight++;
        assert_survives(&sums);
    }
}

static void test_damaged_bytes_give_no_stack_out_of_range(UNUSED void **state)
{
    AUTO(array) stack_sum_list read = {0};
    uint8_t bytes[64];

    for (unsigned seed = 0; seed < 5000; seed++) {
        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = (uint8_t)((seed + 1) * (i + 1) * 2654435761U >> (8 + seed % 16)) *
                       (i % 8 >= seed % 7);
        if (stack_sums_unpack(cursor_over(bytes, sizeof(bytes)), PERIOD, &read))
            ARRAY_EACH (sum, &read)
                assert_true(sum->stack <= HIGHEST_STACK);
    }
}

static void test_totals_are_drained_in_order(UNUSED void **state)
{
    AUTO(stack_totals) struct stack_totals table = {0};
    AUTO(array) stack_sum_list sums = {0};
    static const uint32_t stacks[] = {70000, 3, 4096, 3, 63};

    TABLE_EACH (stack, stacks)
        stack_totals_add(&table, (struct stack_sum){*stack, {PERIOD, 1}});
    stack_totals_drain(&table, &sums);
    assert_int_equal(sums.count, 4);
    assert_int_equal(sums.items[0].total.count, 2);
    assert_int_equal(sums.items[2].stack, 4096);
    stack_totals_drain(&table, &sums);
    assert_int_equal(sums.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_of_every_size_come_back),
        cmocka_unit_test(test_damaged_bytes_give_no_stack_out_of_range),
        cmocka_unit_test(test_totals_are_drained_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
