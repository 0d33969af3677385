/* Points in time, as people write them. They count nanoseconds since 1970. */
#pragma once

#include "common/clock.h"
#include "common/error.h"

/*
 * Reads "now", "10m" (that long ago), "yesterday", "14:30", a Unix time, or a date with or without
 * a time and a zone. Without a zone it is local. A time of day is the last one that has passed; or
 * if `after` is not 0, the one on that day, or on the next if that is under 12 hours later.
 */
bool timestamp_parse(const char *text, int64_t now, int64_t after, int64_t *timestamp,
                     struct error *error);

struct timestamp_text {
    char text[96];
};

/* Local: "2025-03-01 14:30:00". */
struct timestamp_text timestamp_text(int64_t timestamp);
/* Local: "2025-03-01 14:30:00 to 14:30:10 CET". */
struct timestamp_text timestamp_span_text(int64_t start, int64_t end);
/* Local: "between 14:30:00 and 14:30:10", with the dates if they differ. */
struct timestamp_text timestamp_between_text(int64_t start, int64_t end);
/* "2025-03-01T13:30:00.000Z". */
struct timestamp_text timestamp_iso_text(int64_t timestamp);
