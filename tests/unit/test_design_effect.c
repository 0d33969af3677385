#include "agent/batch/design_effect.h"
#include "tests/unit/unit.h"

static uint32_t after_windows(Virtprof__Sampling *sampling, double one, double other)
{
    struct design_effect effect = {0};

    design_effect_add_window(&effect, one);
    design_effect_add_window(&effect, other);
    design_effect_describe(&effect, sampling);
    return sampling->window_samples;
}

static void test_the_bound_on_windows_changes_only_when_it_must(UNUSED void **state)
{
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;

    assert_int_equal(after_windows(&sampling, 16, 0), 18);
    assert_int_equal(after_windows(&sampling, 17, 17), 18);
    assert_int_equal(after_windows(&sampling, 8, 8), 18);
    assert_int_equal(after_windows(&sampling, 20, 60), 57); /* most samples are in the long one */
    assert_int_equal(after_windows(&sampling, 8, 8), 9);
    assert_int_equal(after_windows(&sampling, 0, 0), 0);
}

static void test_each_event_has_its_own_largest_block(UNUSED void **state)
{
    Virtprof__SampleType type = VIRTPROF__SAMPLE_TYPE__INIT, *types[] = {&type};
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;
    struct design_effect effect = {0};

    sampling.other_types = types;
    sampling.n_other_types = LENGTH(types);
    design_effect_add_block(&effect, 0, 8);
    design_effect_add_block(&effect, 1, 1024);
    design_effect_add_block(&effect, 1, 2);
    design_effect_describe(&effect, &sampling);
    assert_int_equal(sampling.largest_block, 8);
    assert_int_equal(type.largest_block, 1024);

    design_effect_add_block(&effect, 1, 4);
    design_effect_describe(&effect, &sampling);
    assert_int_equal(sampling.largest_block, 8);
    assert_int_equal(type.largest_block, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_bound_on_windows_changes_only_when_it_must),
        cmocka_unit_test(test_each_event_has_its_own_largest_block),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
