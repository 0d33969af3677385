#include "common/cli/number_format.h"

#include "common/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define PLAIN_SIZE 32 /* leaves room for the commas */

const struct duration_unit duration_units[] = {
    {"ns", 1, 999.5},     {"us", MICROSECOND, 999.5}, {"ms", MILLISECOND, 999.5},
    {"s", SECOND, 599.5}, {"min", MINUTE, 119.5},     {"h", HOUR, 99.95},
    {"d", DAY, 1e9},
};

static struct number_text group_thousands(const char *plain)
{
    struct number_text number = {""};
    char *out = number.text;

    for (size_t i = 0, digits = strspn(plain, "0123456789"); plain[i]; i++) {
        if (i && i < digits && (digits - i) % 3 == 0)
            *out++ = ',';
        *out++ = plain[i];
    }
    return number;
}

struct number_text format_count(uint64_t count)
{
    char plain[PLAIN_SIZE];

    snprintf(plain, sizeof(plain), "%" PRIu64, count);
    return group_thousands(plain);
}

struct number_text format_decimal(double number, int decimals)
{
    char plain[PLAIN_SIZE];

    snprintf(plain, sizeof(plain), "%.*f", decimals, number);
    return group_thousands(plain);
}

struct number_text format_duration(uint64_t nanoseconds)
{
    struct number_text number = {"0"};

    TABLE_EACH (unit, duration_units) {
        double amount = (double)nanoseconds / (double)unit->length;
        int decimals = unit->length == 1 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;

        if (nanoseconds && amount < unit->below) {
            snprintf(number.text, sizeof(number.text), "%.*f %s", decimals, amount, unit->name);
            break;
        }
    }
    return number;
}

struct number_text format_share(double share)
{
    struct number_text number = {"<0.1%"};

    if (share <= 0 || share >= 0.0005)
        snprintf(number.text, sizeof(number.text), "%.1f%%",
                 100 * (share < 1 ? MIN(share, 0.999) : 1));
    return number;
}

struct number_text format_progress(int64_t elapsed, int64_t duration)
{
    struct number_text number;

    if (duration)
        snprintf(number.text, sizeof(number.text), "%" PRId64 " of %" PRId64 " s",
                 MIN(elapsed, duration) / SECOND, howmany(duration, SECOND));
    else
        snprintf(number.text, sizeof(number.text), "%" PRId64 " s", elapsed / SECOND);
    return number;
}

struct number_text format_bar(double share)
{
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    struct number_text number = {""};
    char *out = number.text;

    for (int left = (int)(MIN(share, 1) * BAR_WIDTH * 8 + 0.5); left > 0; left -= 8)
        out = stpcpy(out, eighths[MIN(left, 8)]);
    return number;
}
