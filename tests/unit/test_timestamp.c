/* The right values are from date(1). */
#include "report/profile/timestamp.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define CENTRAL_EUROPE "CET-1CEST,M3.5.0,M10.5.0/3"
#define SATURDAY (1740783600 * SECOND) /* 2025-03-01 00:00 CET */
#define HALF_PAST_TWO (SATURDAY + 14 * HOUR + 30 * MINUTE)
#define NOW (SATURDAY + 15 * HOUR)
#define SUMMER_TIME_END (1761440400 * SECOND) /* 2025-10-26 01:00 UTC */

static void set_zone(const char *zone)
{
    setenv("TZ", zone, true);
    tzset();
}

static void assert_reads(const char *text, int64_t after, int64_t right)
{
    struct error error;
    int64_t moment;

    if (!timestamp_parse(text, NOW, after, &moment, &error))
        fail_msg("%s", error.message);
    if (moment != right)
        fail_msg("'%s' gave %s, not %s", text, timestamp_iso_text(moment).text,
                 timestamp_iso_text(right).text);
}

static void test_one_moment_can_be_written_in_many_ways(UNUSED void **state)
{
    static const char *const texts[] = {
        "30m",
        "-30m",
        "now-30m",
        "now - 30m",
        "30 minutes ago",
        "0.5h AGO",
        "last 30 minutes",
        "14:30",
        " 14:30:00\r",
        "2:30 PM",
        "2:30pm",
        "13:30Z",
        "13:30 UTC",
        "14:30 CET",
        "today 14:30",
        "Today at 14.30",
        "saturday 14:30",
        "1740835800",
        "@1740835800",
        "1740835800.000000",
        "1740835800000",
        "1740835800000000",
        "1740835800000000000",
        "2025-03-01 14:30",
        "2025-3-1 14:30",
        "2025/03/01 14:30:00",
        "2025-03-01_14:30",
        "2025-03-01t13:30z",
        "2025-03-01T14:30:00+01:00",
        "2025-03-01T08:30-05",
        "2025-03-01T14:30:00 01:00",
        "2025-03-01 19:00:00 +0530",
        "2025-03-01 14:30 GMT+0100",
        "20250301T1430",
        "20250301-143000",
        "202503011430",
        "20250301143000",
        "01.03.2025 14:30",
        "1 March 2025, 14:30",
        "March 1, 2025 2:30 PM",
        "Mar 1, 14:30:00",
        "Mar  1 14:30:00",
        "Sat Mar  1 14:30:00 CET 2025",
        "Sat Mar  1 02:30:00 PM CET 2025",
        "Sat 2025-03-01 14:30:00 CET",
        "Sat, 01 Mar 2025 13:30:00 GMT",
        "01/Mar/2025:14:30:00 +0100",
    };

    set_zone(CENTRAL_EUROPE);
    TABLE_EACH (text, texts)
        assert_reads(*text, 0, HALF_PAST_TWO);
    assert_reads("2025-03-01 14:30:00,25", 0, HALF_PAST_TWO + 250 * MILLISECOND);
    assert_reads("1740835800.25", 0, HALF_PAST_TWO + 250 * MILLISECOND);
}

static void test_a_day_means_its_start(UNUSED void **state)
{
    static const char *const texts[] = {"yesterday", "Friday",     "last fri",   "2025-02-28",
                                        "20250228",  "28/02/2025", "02/28/2025", "Feb 28"};

    set_zone(CENTRAL_EUROPE);
    TABLE_EACH (text, texts)
        assert_reads(*text, 0, SATURDAY - DAY);
    assert_reads("today", 0, SATURDAY);
}

static void test_what_is_left_out_is_the_last_that_has_passed(UNUSED void **state)
{
    set_zone(CENTRAL_EUROPE);
    assert_reads("now", 0, NOW);
    assert_reads("an hour ago", 0, NOW - HOUR);
    assert_reads("last week", 0, NOW - 7 * DAY);
    assert_reads("16:00", 0, NOW + HOUR - DAY);
    assert_reads("Sat 4pm", 0, NOW + HOUR - 7 * DAY);
    assert_reads("Dec 31", 0, SATURDAY - 60 * DAY);
}

static void test_an_end_passes_midnight_only_within_a_night(UNUSED void **state)
{
    set_zone(CENTRAL_EUROPE);
    assert_reads("01:00", SATURDAY - HOUR, SATURDAY + HOUR);
    assert_reads("23:30", SATURDAY - HOUR, SATURDAY - 30 * MINUTE);
    assert_reads("14:00", HALF_PAST_TWO, HALF_PAST_TWO - 30 * MINUTE);
}

static void test_printed_times_are_read_back(UNUSED void **state)
{
    static const char *const zones[] = {CENTRAL_EUROPE, "UTC0", "<+0545>-5:45", "<-03>3",
                                        "PST8PDT,M3.2.0,M11.1.0"};
    static const int64_t moments[] = {HALF_PAST_TWO, HALF_PAST_TWO + 150 * DAY,
                                      SUMMER_TIME_END - MINUTE, SUMMER_TIME_END + MINUTE};

    TABLE_EACH (zone, zones) {
        set_zone(*zone);
        assert_reads(timestamp_text(HALF_PAST_TWO).text, 0, HALF_PAST_TWO);
        assert_reads(strstr(timestamp_span_text(NOW - 2 * SECOND, NOW).text, " to ") + 4, 0, NOW);
        TABLE_EACH (moment, moments) {
            assert_reads(strstr(timestamp_span_text(DAY, *moment).text, " to ") + 4, 0, *moment);
            assert_reads(timestamp_iso_text(*moment + MILLISECOND).text, 0, *moment + MILLISECOND);
        }
    }
}

static void test_a_doubtful_time_is_refused_with_the_cause(UNUSED void **state)
{
    static const struct {
        const char *text, *cause;
    } refusals[] = {
        {"1430", "could be a time of day"},
        {"14.30", "could be a time of day"},
        {"600 ago", "has no unit"},
        {"3M", "minutes or months"},
        {"03/04/2025", "the day or the month"},
        {"2025-03-01 14:30 PST", "PST is neither UTC nor the local time zone"},
        {"2025-10-26 02:30", "came twice"},
        {"2025-02-30", "no such day"},
        {"2025-13-01", "is not a time"},
        {"2025-03-01 130", "is not a time"},
        {"2025-03-01 14:30 15:00", "is not a time"},
        {"01.03.25", "is not a time"},
        {"9999-01-01", "is not a time"},
        {"25:00", "is not a time"},
        {"monkey", "is not a time"},
        {"", "is not a time"},
    };

    set_zone(CENTRAL_EUROPE);
    TABLE_EACH (refusal, refusals) {
        struct error error;
        int64_t moment;

        if (timestamp_parse(refusal->text, NOW, 0, &moment, &error))
            fail_msg("'%s' gave %s", refusal->text, timestamp_iso_text(moment).text);
        assert_contains(error.message, refusal->cause);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_moment_can_be_written_in_many_ways),
        cmocka_unit_test(test_a_day_means_its_start),
        cmocka_unit_test(test_what_is_left_out_is_the_last_that_has_passed),
        cmocka_unit_test(test_an_end_passes_midnight_only_within_a_night),
        cmocka_unit_test(test_printed_times_are_read_back),
        cmocka_unit_test(test_a_doubtful_time_is_refused_with_the_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
