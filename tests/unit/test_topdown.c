/* No PMU that has these events is at hand: the shares are worked out from the vendors' formulas. */
#include "probe/event/topdown.h"
#include "tests/unit/unit.h"

#include <math.h>

#define INTEL(model) "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: " #model "\n"
#define AMD(family, model) \
    "vendor_id\t: AuthenticAMD\ncpu family\t: " #family "\nmodel name\t: 9\nmodel\t\t: " #model "\n"
#define ARM(part, revision)                                           \
    "CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: " #part \
    "\nCPU revision\t: " #revision "\n"

/* Counts are in the order of enum topdown_term, and shares in that of enum topdown_share. */
static const struct {
    const char *cpuinfo, *model;
    double counts[TERM_COUNT], shares[SHARE_COUNT];
} cases[] = {
    /* clang-format off */
    /* cycles slots front back stall issue retire flush drop SMT */
    {INTEL(85), "Skylake",
     {1000,    0,  800,    0,    0, 2000, 1600, 50},            {.4, .15, .2, .25, NAN}},
    {INTEL(106), "Ice Lake",
     {   0, 5000, 1100, 1400,    0,    0, 2000, 20, 100},       {.4, .1, .2, .3, NAN}},
    {INTEL(143), "Sapphire Rapids",
     {   0, 6000, 1260, 1800,    0,    0, 2400,  0,  60},       {.4, .1, .2, .3, NAN}},
    {INTEL(173), "Granite Rapids",
     {   0, 6000, 1200, 1800,    0,    0, 2400},                {.4, .1, .2, .3, NAN}},
    {AMD(25, 17), "Zen 4",
     {1000,    0, 1200, 1500,    0, 2400, 1800,  0,   0,  900}, {.3, .1, .2, .25, .15}},
    {AMD(26, 2), "Zen 5 and later",
     {1000,    0, 1600, 2000,    0, 3200, 2400,  0,   0, 1200}, {.3, .1, .2, .25, .15}},
    {ARM(0xd0c, 1), "Neoverse N1",
     {1000,    0,  200,  300},                                  {NAN, NAN, .2, .3, NAN}},
    {ARM(0xd49, 0), "Neoverse N2",
     {1000,    0, 2250, 1250, 3500, 5000, 4000, 10},            {.4, .14, .24, .22, NAN}},
    {ARM(0xd49, 3), "Neoverse N2",
     {1000,    0, 1250, 1250, 2500, 5000, 4000, 10},            {.4, .14, .24, .22, NAN}},
    {ARM(0xd40, 1), "Neoverse V1",
     {1000,    0, 2000, 2000, 4000, 5000, 4000, 10},            {.4, .14, .21, .25, NAN}},
    {ARM(0xd4f, 1), "Neoverse V2",
     {1000,    0, 2000, 2000, 4000, 5000, 4000, 10},            {.4, .14, .24, .22, NAN}},
    {ARM(0xd84, 0), "Neoverse V3",
     {1000,    0, 2500, 2500, 5000, 5000, 4000, 40},            {.4, .14, .21, .25, NAN}},
    /* clang-format on */
};

static const struct topdown_model *model_of(const char *cpuinfo)
{
    struct error error;
    const struct topdown_model *model = topdown_model_for(cpuinfo, &error);

    assert_non_null(model);
    return model;
}

static void test_each_cpu_gets_its_own_formula(UNUSED void **state)
{
    TABLE_EACH (known, cases) {
        const struct topdown_model *model = model_of(known->cpuinfo);
        double shares[SHARE_COUNT];

        assert_string_equal(model->name, known->model);
        topdown_evaluate(model, known->counts, shares);
        for (int share = 0; share < SHARE_COUNT; share++) {
            double expected = known->shares[share];

            if (isnan(expected) ? !isnan(shares[share]) : !(fabs(shares[share] - expected) < 1e-9))
                fail_msg("%s: share %d is %g, not %g", model->name, share, shares[share], expected);
            assert_int_equal(topdown_gives(model, share), !isnan(expected));
        }
    }
}

static void test_a_formula_counts_exactly_the_events_that_it_uses(UNUSED void **state)
{
    TABLE_EACH (known, cases) {
        struct event event;

        for (int term = 0; term < TERM_COUNT; term++)
            assert_int_equal(topdown_event(model_of(known->cpuinfo), term, &event),
                             known->counts[term] != 0);
    }
}

static void test_a_process_that_never_ran_has_no_shares(UNUSED void **state)
{
    TABLE_EACH (known, cases) {
        double shares[SHARE_COUNT];

        topdown_evaluate(model_of(known->cpuinfo), (double[TERM_COUNT]){0}, shares);
        TABLE_EACH (share, shares)
            assert_true(isnan(*share));
    }
}

static void test_counts_from_different_moments_give_no_negative_share(UNUSED void **state)
{
    double counts[TERM_COUNT] = {[TERM_SLOTS] = 100, [TERM_BACKEND] = 60, [TERM_RETIRED] = 45};
    double shares[SHARE_COUNT];

    topdown_evaluate(model_of(INTEL(143)), counts, shares);
    assert_true(shares[SHARE_BAD_SPECULATION] == 0);
}

static void test_a_cpu_without_a_formula_is_named(UNUSED void **state)
{
    struct error error;

    assert_null(topdown_model_for(AMD(25, 1), &error)); /* Zen 3 */
    assert_contains(error.message, "AuthenticAMD-25-01");
    assert_null(topdown_model_for("", &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_cpu_gets_its_own_formula),
        cmocka_unit_test(test_a_formula_counts_exactly_the_events_that_it_uses),
        cmocka_unit_test(test_a_process_that_never_ran_has_no_shares),
        cmocka_unit_test(test_counts_from_different_moments_give_no_negative_share),
        cmocka_unit_test(test_a_cpu_without_a_formula_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
