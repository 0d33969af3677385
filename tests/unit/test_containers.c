#include "common/cursor.h"
#include "common/intern.h"
#include "common/map.h"
#include "tests/unit/unit.h"

#include <stdio.h>

static void test_map_agrees_with_a_plain_array(UNUSED void **state)
{
    AUTO(map) struct map map = {0};
    void *model[300] = {0};
    unsigned seed = 1;

    for (uintptr_t step = 1; step <= 50000; step++) {
        uint64_t key = rand_r(&seed) % LENGTH(model);

        assert_ptr_equal(map_get(&map, key), model[key]);
        if (rand_r(&seed) % 2) {
            model[key] = (void *)step;
            map_put(&map, key, model[key]);
        } else {
            assert_ptr_equal(map_remove(&map, key), model[key]);
            model[key] = NULL;
        }
    }

    size_t visited = 0, expected = 0;

    MAP_EACH (entry, &map)
        visited += entry->value == model[entry->key];
    TABLE_EACH (value, model)
        expected += *value != NULL;
    assert_int_equal(visited, expected);
    assert_int_equal(map.count, expected);
}

static void test_interned_keys_keep_their_numbers(UNUSED void **state)
{
    AUTO(intern) struct intern table = {0};
    char key[16];

    assert_int_equal(intern_find(&table, "", 0), INTERN_NONE);
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < 5000; i++) {
            size_t size = snprintf(key, sizeof(key), "%.*u", (int)i % 10, i);
            bool is_new;

            assert_int_equal(intern_add(&table, key, size, &is_new), i);
            assert_int_equal(is_new, pass == 0);
            assert_string_equal(intern_key(&table, i), key);
        }
    }
    assert_int_equal(intern_find(&table, "", 0), 0);
    assert_int_equal(intern_find(&table, "x", 1), INTERN_NONE);
}

static void test_cursor_stays_failed_after_reading_past_the_end(UNUSED void **state)
{
    struct cursor cursor = cursor_over("\1\2\3", 3);

    assert_int_equal(cursor_u16(&cursor), 0x0201);
    assert_int_equal(cursor_u16(&cursor), 0);
    cursor_seek(&cursor, 0);
    assert_int_equal(cursor_u8(&cursor), 0);
    assert_true(cursor.failed);

    cursor = cursor_over("ab\0cd", 5);
    assert_string_equal(cursor_string(&cursor), "ab");
    assert_string_equal(cursor_string(&cursor), "");
    assert_true(cursor.failed);
}

static void test_cursor_reads_the_leb128_examples_of_the_dwarf_standard(UNUSED void **state)
{
    struct cursor cursor = cursor_over("\xb9\x64\x7e\xff\x7e\xff\x00\x80", 8);

    assert_int_equal(cursor_uleb(&cursor), 12857);
    assert_int_equal(cursor_sleb(&cursor), -2);
    assert_int_equal(cursor_sleb(&cursor), -129);
    assert_int_equal(cursor_sleb(&cursor), 127);
    assert_false(cursor.failed);
    assert_int_equal(cursor_uleb(&cursor), 0);
    assert_true(cursor.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_map_agrees_with_a_plain_array),
        cmocka_unit_test(test_interned_keys_keep_their_numbers),
        cmocka_unit_test(test_cursor_stays_failed_after_reading_past_the_end),
        cmocka_unit_test(test_cursor_reads_the_leb128_examples_of_the_dwarf_standard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
