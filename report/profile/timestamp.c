#include "report/profile/timestamp.h"

#include "common/text.h"

#include <stdio.h>

static struct timestamp_text local_text(int64_t timestamp, const char *format)
{
    struct timestamp_text out = {""};
    time_t seconds = timestamp / SECOND;
    struct tm fields;

    strftime(out.text, sizeof(out.text), format, localtime_r(&seconds, &fields));
    return out;
}

struct timestamp_text timestamp_text(int64_t timestamp)
{
    return local_text(timestamp, "%F %T");
}

static bool is_one_day(int64_t start, int64_t end)
{
    return text_equal(local_text(start, "%F").text, local_text(end, "%F").text);
}

struct timestamp_text timestamp_span_text(int64_t start, int64_t end)
{
    struct timestamp_text out;

    snprintf(out.text, sizeof(out.text), "%.32s to %.48s", timestamp_text(start).text,
             local_text(end, is_one_day(start, end) ? "%T %Z" : "%F %T %Z").text);
    return out;
}

struct timestamp_text timestamp_between_text(int64_t start, int64_t end)
{
    const char *format = is_one_day(start, end) ? "%T" : "%F %T";
    struct timestamp_text out;

    snprintf(out.text, sizeof(out.text), "between %.32s and %.32s", local_text(start, format).text,
             local_text(end, format).text);
    return out;
}

struct timestamp_text timestamp_iso_text(int64_t timestamp)
{
    struct timestamp_text out;
    time_t seconds = timestamp / SECOND;
    struct tm fields;
    size_t size = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &fields));

    snprintf(out.text + size, sizeof(out.text) - size, ".%03dZ",
             (int)(timestamp % SECOND / MILLISECOND));
    return out;
}
