#include "common/quantity.h"

#include "common/clock.h"
#include "common/memory.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SPACES " \t\r\n"
#define YEAR (365 * DAY + 6 * HOUR)
#define LONGEST_DURATION (100 * YEAR)
#define LARGEST_SIZE (INT64_C(1) << 60)
#define PERCENT_STEPS INT64_C(1000000)
#define SMALLEST_PLAIN_SIZE (INT64_C(1) << 20)

struct unit {
    int64_t scale;
    const char *names[8]; /* in any case */
};

struct dimension {
    const char *noun, *examples;
    const struct unit *units; /* ends with zeros; a number alone is in the first */
    int64_t most;
};

struct quantity {
    int64_t value;
    bool has_unit, is_rounded;
};

static const struct dimension time_dimension = {
    "a length of time",
    "800ms, 30s, 5m, 1h30m, 7d or 2w",
    (const struct unit[]){
        {SECOND, {"s", "sec", "secs", "second", "seconds"}},
        {MICROSECOND, {"us", "µs", "usec", "microsecond", "microseconds"}},
        {MILLISECOND, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
        {MINUTE, {"m", "min", "mins", "minute", "minutes"}},
        {HOUR, {"h", "hr", "hrs", "hour", "hours"}},
        {DAY, {"d", "day", "days"}},
        {7 * DAY, {"w", "wk", "wks", "week", "weeks"}},
        {YEAR / 12, {"mo", "month", "months"}},
        {YEAR, {"y", "yr", "yrs", "year", "years"}},
        {0},
    },
    LONGEST_DURATION,
};

static const struct dimension size_dimension = {
    "a size",
    "64K, 500M or 20G",
    (const struct unit[]){
        {1, {"B", "byte", "bytes"}},
        {INT64_C(1) << 10, {"K", "KB", "Ki", "KiB", "kilobyte", "kilobytes"}},
        {INT64_C(1) << 20, {"M", "MB", "Mi", "MiB", "megabyte", "megabytes"}},
        {INT64_C(1) << 30, {"G", "GB", "Gi", "GiB", "gigabyte", "gigabytes"}},
        {INT64_C(1) << 40, {"T", "TB", "Ti", "TiB", "terabyte", "terabytes"}},
        {0},
    },
    LARGEST_SIZE,
};

static const struct dimension frequency_dimension = {
    "a frequency",
    "99, 999Hz or 4k",
    (const struct unit[]){{1, {"Hz"}}, {1000, {"k", "kHz"}}, {0}},
    LARGEST_SIZE,
};

static const struct dimension count_dimension = {
    "a number",
    "5000, 100k or 2M",
    (const struct unit[]){{1, {NULL}}, {1000, {"k"}}, {1000000, {"M"}}, {1000000000, {"G"}}, {0}},
    LARGEST_SIZE,
};

static const struct dimension percent_dimension = {
    "a percentage",
    "0.5 or 2%",
    (const struct unit[]){{PERCENT_STEPS, {"%", "percent"}}, {0}},
    100 * PERCENT_STEPS,
};

/* The factor that "e6" or "E-03" stands for; 1 if there is none. */
static long double take_exponent(const char **at)
{
    long double factor = 1;
    char *end;

    if (tolower((unsigned char)**at) != 'e')
        return factor;

    long exponent = strtol(*at + 1, &end, 10);

    if (end == *at + 1 || exponent < -99 || exponent > 99)
        return factor;
    for (long i = 0; i < labs(exponent); i++)
        factor *= 10;
    *at = end;
    return exponent < 0 ? 1 / factor : factor;
}

/* "30", ".5", "1,5" or "1e6". Not strtod(), which follows the locale and reads "0x1d" and "inf". */
static bool take_amount(const char **at, long double *amount)
{
    const char *start = *at;
    long double place = 1;

    for (*amount = 0; isdigit((unsigned char)**at); ++*at)
        *amount = *amount * 10 + (**at - '0');
    if (**at && strchr(".,", **at) && isdigit((unsigned char)(*at)[1]))
        for (++*at; isdigit((unsigned char)**at); ++*at)
            *amount += (**at - '0') * (place /= 10);
    if (*at == start)
        return false;
    *amount *= take_exponent(at);
    return true;
}

static const struct unit *take_unit(const char **at, const struct unit *units)
{
    size_t size = strcspn(*at, DIGITS SPACES ",");

    for (const struct unit *unit = units; unit->scale; unit++) {
        for (const char *const *name = unit->names; *name; name++) {
            if (strlen(*name) == size && strncasecmp(*name, *at, size) == 0) {
                *at += size;
                return unit;
            }
        }
    }
    return NULL;
}

static bool refuse(const char *text, const struct dimension *dimension, struct error *error)
{
    error_usage(error, "'%s' is not %s above zero", text, dimension->noun);
    error->code = EINVAL;
    return error_remedy(error, "write it like %s", dimension->examples);
}

static bool refuse_mark(const char *mark, const char *text, struct error *error)
{
    error_usage(error, "the %s in '%s' could mark thousands or decimals", mark, text);
    return error_remedy(error, "write thousands with no mark, and decimals like 1.5");
}

/* Adds up terms whose units get smaller: "1h30m", "1 hour, 30 minutes". */
static bool parse_quantity(const char *text, const struct dimension *dimension,
                           struct quantity *quantity, struct error *error)
{
    const char *at = text + strspn(text, SPACES), *comma = strchr(text, ',');
    const struct unit *last = NULL;
    long double total = 0, amount;

    if (comma && comma > text && isdigit((unsigned char)comma[-1]) &&
        strspn(comma + 1, DIGITS) == 3)
        return refuse_mark("comma", text, error);
    while (*at) {
        if (!take_amount(&at, &amount))
            return refuse(text, dimension, error);
        at += strspn(at, SPACES);
        quantity->has_unit = *at || last;

        const struct unit *unit =
            quantity->has_unit ? take_unit(&at, dimension->units) : dimension->units;

        if (!unit || (last && unit->scale >= last->scale))
            return refuse(text, dimension, error);
        total += amount * (long double)unit->scale;
        last = unit;
        at += strspn(at, SPACES ",");
        at += text_starts_with(at, "and ") ? strlen("and ") : 0;
    }
    if (total < 1)
        return refuse(text, dimension, error);
    if (total > (long double)dimension->most)
        return error_usage(error, "'%s' is too large for %s", text, dimension->noun);
    quantity->value = (int64_t)(total + 0.5L);
    quantity->is_rounded = fabsl(total - (long double)quantity->value) > 1e-6L;
    return true;
}

/* To systemd and Grafana an M alone is months. Beside hours or seconds it can only be minutes. */
static bool could_be_months(const char *text)
{
    const char *mark = strchr(text, 'M');

    return mark && !isalpha((unsigned char)mark[1]) && !strpbrk(text, "HhSs");
}

static bool parse_time(const char *text, struct quantity *time, struct error *error)
{
    if (!parse_quantity(text, &time_dimension, time, error))
        return false;
    if (!could_be_months(text))
        return true;
    error_usage(error, "the M in '%s' could be minutes or months", text);
    return error_remedy(error, "write m for minutes, or mo for months");
}

bool parse_duration(const char *text, int64_t *nanoseconds, struct error *error)
{
    struct quantity time = {0};

    if (!parse_time(text, &time, error))
        return false;
    *nanoseconds = time.value;
    return true;
}

bool parse_duration_with_unit(const char *text, int64_t *nanoseconds, struct error *error)
{
    struct quantity time = {0};

    if (!parse_time(text, &time, error))
        return false;
    if (!time.has_unit) {
        error_usage(error, "'%s' has no unit", text);
        return error_remedy(error, "add d for days, h for hours, m for minutes or s for seconds");
    }
    *nanoseconds = time.value;
    return true;
}

bool parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    struct quantity size = {0};

    if (!parse_quantity(text, &size_dimension, &size, error))
        return false;
    if (!size.has_unit && size.value < SMALLEST_PLAIN_SIZE) {
        error_usage(error, "'%s' has no unit", text);
        return error_remedy(error, "add K, M or G; or B, if bytes are meant");
    }
    *bytes = (uint64_t)size.value;
    return true;
}

/* Where only whole numbers make sense, the marks in "1,000,000" and "1_000" can only group digits.
 */
static char *ungroup(const char *text)
{
    char *copy = text_copy(text), *end = copy;

    for (const char *at = text; *at; at++)
        if (at == text || !strchr(",_", *at) || strspn(at + 1, DIGITS) != 3)
            *end++ = *at;
    *end = '\0';
    return copy;
}

static bool parse_whole(const char *text, const struct dimension *dimension, uint64_t most,
                        uint64_t *number, struct error *error)
{
    AUTO_FREE char *plain = ungroup(text);
    const char *point = strchr(text, '.');
    struct quantity whole = {0};

    if (!parse_quantity(plain, dimension, &whole, error))
        return false;
    if (!whole.has_unit && point && strspn(point + 1, DIGITS) == 3)
        return refuse_mark("point", text, error);
    if (whole.is_rounded || (uint64_t)whole.value > most)
        return error_usage(error, "'%s' is not a whole number from 1 to %" PRIu64, text, most);
    *number = (uint64_t)whole.value;
    return true;
}

bool parse_frequency(const char *text, uint64_t most, uint64_t *hertz, struct error *error)
{
    return parse_whole(text, &frequency_dimension, most, hertz, error);
}

bool parse_count(const char *text, uint64_t most, uint64_t *count, struct error *error)
{
    return parse_whole(text, &count_dimension, most, count, error);
}

bool parse_percent(const char *text, double *percent, struct error *error)
{
    struct quantity share = {0};

    if (!parse_quantity(text, &percent_dimension, &share, error))
        return false;
    *percent = (double)share.value / PERCENT_STEPS;
    return true;
}
