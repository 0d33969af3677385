#include "common/cli/number_format.h"

#include "common/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const struct duration_unit duration_units[] = {
    {"ns", 1, 999.5},     {"us", MICROSECOND, 999.5}, {"ms", MILLISECOND, 999.5},
    {"s", SECOND, 599.5}, {"min", MINUTE, 119.5},     {"h", HOUR, 99.95},
    {"d", DAY, 1e9},
};

struct number_text format_count(uint64_t count)
{
    struct number_text figure = {""};
    char digits[24], *out = figure.text;
    int size = snprintf(digits, sizeof(digits), "%" PRIu64, count);

    for (int i = 0; i < size; i++) {
        if (i && (size - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return figure;
}

struct number_text format_duration(uint64_t nanoseconds)
{
    struct number_text figure = {"0"};

    TABLE_EACH (unit, duration_units) {
        double amount = (double)nanoseconds / (double)unit->length;
        int decimals = unit->length == 1 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;

        if (nanoseconds && amount < unit->below) {
            snprintf(figure.text, sizeof(figure.text), "%.*f %s", decimals, amount, unit->name);
            break;
        }
    }
    return figure;
}

struct number_text format_share(double share)
{
    struct number_text figure = {"<0.1%"};

    if (share <= 0 || share >= 0.0005)
        snprintf(figure.text, sizeof(figure.text), "%.1f%%",
                 100 * (share < 1 ? MIN(share, 0.999) : 1));
    return figure;
}

struct number_text format_bar(double share)
{
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    struct number_text figure = {""};
    char *out = figure.text;

    for (int left = (int)(MIN(share, 1) * BAR_WIDTH * 8 + 0.5); left > 0; left -= 8)
        out = stpcpy(out, eighths[MIN(left, 8)]);
    return figure;
}
