/*
 * Numbers with units, as people type them. A failure is a usage error that quotes the text. Its
 * code is EINVAL if the text is no such number at all, and 0 if it is doubtful or too large.
 */
#pragma once

#include "common/error.h"

/* "800ms", "1.5s", "1h30m", "10 minutes" or "2w"; more than zero. A number alone is seconds. */
bool parse_duration(const char *text, int64_t *nanoseconds, struct error *error);
/* The same, but refuses a number alone: for spans that are often meant in days or minutes. */
bool parse_duration_with_unit(const char *text, int64_t *nanoseconds, struct error *error);
/*
 * "64K", "1.5 MB" or "20GiB", in powers of 1024. A number alone is bytes, and is refused below
 * 1M, where it is more likely to be meant in a larger unit.
 */
bool parse_size(const char *text, uint64_t *bytes, struct error *error);
/* "99", "999Hz" or "4k". */
bool parse_frequency(const char *text, uint64_t most, uint64_t *hertz, struct error *error);
/* "5000", "1,000,000" or "100k", in powers of 1000. */
bool parse_count(const char *text, uint64_t most, uint64_t *count, struct error *error);
/* "0.5" or "2%"; more than zero, and at most 100. */
bool parse_percent(const char *text, double *percent, struct error *error);
