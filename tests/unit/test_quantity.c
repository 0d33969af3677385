#include "common/clock.h"
#include "common/quantity.h"
#include "tests/unit/unit.h"

struct reading {
    const char *text;
    int64_t value;
};

struct refusal {
    const char *text, *cause;
};

static void test_durations_are_read_as_people_write_them(UNUSED void **state)
{
    static const struct reading readings[] = {
        {"30", 30 * SECOND},
        {" 30s\r", 30 * SECOND},
        {".5", 500 * MILLISECOND},
        {"0.1s", 100 * MILLISECOND},
        {"5E-02", 50 * MILLISECOND},
        {"1,5s", 1500 * MILLISECOND},
        {"800MS", 800 * MILLISECOND},
        {"250us", 250 * MICROSECOND},
        {"10 minutes", 10 * MINUTE},
        {"10 Min", 10 * MINUTE},
        {"1h30m", 90 * MINUTE},
        {"1H30M", 90 * MINUTE},
        {"1 hour, 30 minutes", 90 * MINUTE},
        {"1 hour and 30 minutes", 90 * MINUTE},
        {"14D", 14 * DAY},
        {"1w", 7 * DAY},
        {"12mo", 365 * DAY + 6 * HOUR},
        {"4 years", 1461 * DAY},
    };

    TABLE_EACH (reading, readings) {
        struct error error;
        int64_t time;

        if (!parse_duration(reading->text, &time, &error))
            fail_msg("%s", error.message);
        assert_int_equal(time, reading->value);
    }
}

static void test_a_doubtful_duration_is_refused_with_the_cause(UNUSED void **state)
{
    static const struct refusal refusals[] = {
        {"14", "has no unit"},
        {"3M", "minutes or months"},
        {"1,500ms", "thousands or decimals"},
        {"1h30", "not a length of time"},
        {"5m5m", "not a length of time"},
        {"1:30", "not a length of time"},
        {"0x1d", "not a length of time"},
        {"0d", "above zero"},
        {"-5s", "above zero"},
        {"", "above zero"},
        {"101y", "too large"},
    };

    TABLE_EACH (refusal, refusals) {
        struct error error;
        int64_t time;

        assert_false(parse_duration_with_unit(refusal->text, &time, &error));
        assert_contains(error.message, refusal->cause);
    }
}

static void test_sizes_are_read_as_people_write_them(UNUSED void **state)
{
    static const struct reading readings[] = {
        {"512B", 512},           {"64k", 65536},         {"1.5M", 1572864},
        {"1,5 MB", 1572864},     {"2000000", 2000000},   {"20Gi", 21474836480},
        {"20 GiB", 21474836480}, {"1tb", 1099511627776}, {"20 gigabytes", 21474836480},
    };

    TABLE_EACH (reading, readings) {
        struct error error;
        uint64_t size;

        if (!parse_size(reading->text, &size, &error))
            fail_msg("%s", error.message);
        assert_int_equal(size, reading->value);
    }
}

static void test_a_doubtful_size_is_refused_with_the_cause(UNUSED void **state)
{
    static const struct refusal refusals[] = {
        {"20", "has no unit"}, {"20480", "has no unit"}, {"1,024M", "thousands or decimals"},
        {"80%", "not a size"}, {"0G", "above zero"},     {"9999999T", "too large"},
    };

    TABLE_EACH (refusal, refusals) {
        struct error error;
        uint64_t size;

        assert_false(parse_size(refusal->text, &size, &error));
        assert_contains(error.message, refusal->cause);
    }
}

static void test_rates_counts_and_percentages_are_read_as_people_write_them(UNUSED void **state)
{
    static const struct reading rates[] = {
        {"99", 99}, {"999Hz", 999}, {"4k", 4000}, {"1.1 kHz", 1100}, {"1,000", 1000}};
    static const struct reading counts[] = {{"100K", 100000},       {"2M", 2000000},
                                            {"1,000,003", 1000003}, {"10_000", 10000},
                                            {"1e6", 1000000},       {"5000.0", 5000}};
    static const char *const wrong_rates[] = {"1.000", "99.5", "0.5Hz", "0", "10ms", "101k"};
    struct error error;
    uint64_t number;
    double percent;

    TABLE_EACH (rate, rates) {
        assert_true(parse_frequency(rate->text, 100000, &number, &error));
        assert_int_equal(number, rate->value);
    }
    TABLE_EACH (text, wrong_rates)
        assert_false(parse_frequency(*text, 100000, &number, &error));
    TABLE_EACH (count, counts) {
        assert_true(parse_count(count->text, UINT32_MAX, &number, &error));
        assert_int_equal(number, count->value);
    }
    assert_true(parse_percent("0,5 %", &percent, &error));
    assert_true(percent == 0.5);
    assert_false(parse_percent("101", &percent, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_durations_are_read_as_people_write_them),
        cmocka_unit_test(test_a_doubtful_duration_is_refused_with_the_cause),
        cmocka_unit_test(test_sizes_are_read_as_people_write_them),
        cmocka_unit_test(test_a_doubtful_size_is_refused_with_the_cause),
        cmocka_unit_test(test_rates_counts_and_percentages_are_read_as_people_write_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
