#include "report/analysis/function_match.h"
#include "report/analysis/significance.h"
#include "tests/unit/unit.h"

static void test_what_a_compiler_numbers_is_no_part_of_a_name(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"parse.isra.0", "parse"},
        {"parse.constprop.12.isra.0.cold", "parse"},
        {"parse.llvm.1234567", "parse"},
        {"parse(int) [clone .part.0] [clone .cold]", "parse(int)"},
        {"main::{lambda(int)#2}::operator()(int) const",
         "main::{lambda(int)}::operator()(int) const"},
        {"main::$_12::operator()() const", "main::$_::operator()() const"},
        {"shop::run::{closure#3}", "shop::run::{closure}"},
        {"shop::run::h0123456789abcdef", "shop::run"},
        {"main.serve.func2.1", "main.serve.func"},
        {"Shop.lambda$total$7", "Shop.lambda$total"},
        {"Shop$$Lambda$14/0x0000000800c03000.run", "Shop$$Lambda.run"},
        {"Shop$3.run", "Shop$.run"},
        {"Cart.part", "Cart.part"},
        {"Weather.coldest", "Weather.coldest"},
        {"sha256_block2", "sha256_block2"},
    };

    TABLE_EACH (each, cases) {
        AUTO_FREE char *stable = function_stable_name((*each)[0]);

        assert_string_equal(stable, (*each)[1]);
    }
}

/* The critical values of Student's t for one tail of 1%, as any table has them. */
static void test_the_chance_between_runs_is_students(UNUSED void **state)
{
    static const struct {
        size_t runs;
        double t;
    } of_two_sides[] = {{2, 6.965}, {5, 2.896}, {16, 2.457}},
      of_one_side[] = {{2, 31.82}, {4, 4.541}, {10, 2.821}};

    TABLE_EACH (each, of_two_sides)
        assert_float_equal(chance_between_runs((struct run_mean){0, 0.5, each->runs},
                                               (struct run_mean){each->t, 0.5, each->runs}),
                           0.01, 1e-4);
    TABLE_EACH (each, of_one_side)
        assert_float_equal(
            chance_between_runs((struct run_mean){0, 1 / (each->runs + 1.), each->runs},
                                (struct run_mean){each->t, 0, 1}),
            0.01, 1e-4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_a_compiler_numbers_is_no_part_of_a_name),
        cmocka_unit_test(test_the_chance_between_runs_is_students),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
