/* Numbers for people to read. */
#pragma once

#include "common/base.h"

struct number_text {
    char text[48];
};

/* A duration is shown in the first unit of which it is fewer than `below`. */
struct duration_unit {
    const char *name;
    int64_t length;
    double below;
};

extern const struct duration_unit duration_units[7];

/* "1,234,567" */
struct number_text format_count(uint64_t count);
/* "1,234.5" */
struct number_text format_decimal(double number, int decimals);
/* "850 us", "12.5 ms", "3.60 s", "25.0 min", "1.50 h" */
struct number_text format_duration(uint64_t nanoseconds);
/* "12.3%". Only none is "0.0%", and only all is "100.0%". */
struct number_text format_share(double share);
/* "12 s", or with a duration that is not 0, "12 of 60 s". */
struct number_text format_progress(int64_t elapsed, int64_t duration);
/* Blocks that fill that share of `BAR_WIDTH` columns, in UTF-8. */
struct number_text format_bar(double share);

#define BAR_WIDTH 10
