#include "report/moment.h"

#include "common/memory.h"
#include "common/parse.h"
#include "common/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define LAST_YEAR 2200 /* nanoseconds overflow in 2262 */

/* A date and time, as far as it was written. */
struct written {
    struct tm fields;
    int64_t fraction;
    bool has_date, has_zone;
    int zone_seconds; /* east of UTC */
};

static bool take_mark(const char **at, const char *marks)
{
    bool is_there = **at && strchr(marks, **at);

    *at += is_there;
    return is_there;
}

static bool take_digits(const char **at, int count, int least, int most, int *number)
{
    *number = 0;
    for (int i = 0; i < count; i++) {
        if (!isdigit((unsigned char)(*at)[i]))
            return false;
        *number = *number * 10 + (*at)[i] - '0';
    }
    *at += count;
    return *number >= least && *number <= most;
}

static bool take_date(const char **at, struct tm *fields)
{
    if (!take_digits(at, 4, 1970, LAST_YEAR, &fields->tm_year))
        return false;
    take_mark(at, "-");
    if (!take_digits(at, 2, 1, 12, &fields->tm_mon))
        return false;
    take_mark(at, "-");
    if (!take_digits(at, 2, 1, 31, &fields->tm_mday))
        return false;
    fields->tm_year -= 1900;
    fields->tm_mon--;

    struct tm normal = *fields;

    timegm(&normal);
    return normal.tm_mon == fields->tm_mon; /* not so for 30 February */
}

static bool take_time(const char **at, struct written *written)
{
    struct tm *fields = &written->fields;

    if (!take_digits(at, **at && (*at)[1] == ':' ? 1 : 2, 0, 23, &fields->tm_hour))
        return false;
    take_mark(at, ":");
    if (!take_digits(at, 2, 0, 59, &fields->tm_min))
        return false;
    if (!take_mark(at, ":") && !isdigit((unsigned char)**at))
        return true;
    if (!take_digits(at, 2, 0, 60, &fields->tm_sec))
        return false;
    if (take_mark(at, ".,"))
        for (int64_t place = SECOND / 10; isdigit((unsigned char)**at); place /= 10)
            written->fraction += (*(*at)++ - '0') * place;
    return true;
}

static bool take_zone(const char **at, struct written *written)
{
    int hours, minutes = 0;

    take_mark(at, " ");
    written->has_zone = **at;
    if (!**at || strcasecmp(*at, "Z") == 0 || strcasecmp(*at, "UTC") == 0)
        return true;

    int sign = **at == '-' ? -1 : 1;

    if (!take_mark(at, "+-") || !take_digits(at, 2, 0, 23, &hours))
        return false;
    if ((take_mark(at, ":") || **at) && !take_digits(at, 2, 0, 59, &minutes))
        return false;
    written->zone_seconds = sign * (hours * 60 + minutes) * 60;
    return !**at;
}

static bool read_written(const char *at, struct written *written)
{
    written->has_date = at[strspn(at, "0123456789")] != ':';
    if (written->has_date && !take_date(&at, &written->fields))
        return false;
    if ((!written->has_date || take_mark(&at, "Tt ")) && !take_time(&at, written))
        return false;
    return take_zone(&at, written);
}

static int64_t moment_of(struct written written)
{
    written.fields.tm_isdst = -1;

    time_t seconds =
        written.has_zone ? timegm(&written.fields) - written.zone_seconds : mktime(&written.fields);

    return seconds * SECOND + written.fraction;
}

/* A time of day, `days` after the day that `moment` is in. */
static int64_t on_day(struct written written, int64_t moment, int days)
{
    time_t seconds = moment / SECOND + written.zone_seconds;
    struct tm day;

    (written.has_zone ? gmtime_r : localtime_r)(&seconds, &day);
    written.fields.tm_year = day.tm_year;
    written.fields.tm_mon = day.tm_mon;
    written.fields.tm_mday = day.tm_mday + days;
    return moment_of(written);
}

static int64_t place_written(struct written written, int64_t now, int64_t after)
{
    if (written.has_date)
        return moment_of(written);
    if (after)
        return on_day(written, after, on_day(written, after, 0) > after ? 0 : 1);
    return on_day(written, now, on_day(written, now, 0) <= now ? 0 : -1);
}

bool moment_parse(const char *text, int64_t now, int64_t after, int64_t *moment,
                  struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    char *words = text_trim(copy);
    struct written written = {0};
    int64_t ago = 0;

    if (text_ends_with(words, " ago"))
        *strrchr(words, ' ') = '\0';
    if (read_written(words, &written)) {
        *moment = place_written(written, now, after);
    } else if (strcasecmp(words, "now") == 0 ||
               parse_duration(words + (*words == '-'), &ago, error)) {
        *moment = now - ago;
    } else {
        error_usage(error, "'%s' is not a time", text);
        return error_remedy(error, "write it like 10m (ago), 14:30, 2025-03-01, "
                                   "'2025-03-01 14:30' or 2025-03-01T14:30:00+01:00");
    }
    *moment = MAX(*moment, 1); /* to callers, 0 is no time at all */
    return true;
}

static struct moment_text local_text(int64_t moment, const char *format)
{
    struct moment_text out = {""};
    time_t seconds = moment / SECOND;
    struct tm fields;

    strftime(out.text, sizeof(out.text), format, localtime_r(&seconds, &fields));
    return out;
}

struct moment_text moment_text(int64_t moment)
{
    return local_text(moment, "%F %T");
}

static bool is_one_day(int64_t start, int64_t end)
{
    return text_equal(local_text(start, "%F").text, local_text(end, "%F").text);
}

struct moment_text moment_span_text(int64_t start, int64_t end)
{
    struct moment_text out;

    snprintf(out.text, sizeof(out.text), "%.32s to %.48s", moment_text(start).text,
             local_text(end, is_one_day(start, end) ? "%T %Z" : "%F %T %Z").text);
    return out;
}

struct moment_text moment_between_text(int64_t start, int64_t end)
{
    const char *format = is_one_day(start, end) ? "%T" : "%F %T";
    struct moment_text out;

    snprintf(out.text, sizeof(out.text), "between %.32s and %.32s", local_text(start, format).text,
             local_text(end, format).text);
    return out;
}

struct moment_text moment_iso_text(int64_t moment)
{
    struct moment_text out;
    time_t seconds = moment / SECOND;
    struct tm fields;
    size_t size = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &fields));

    snprintf(out.text + size, sizeof(out.text) - size, ".%03dZ",
             (int)(moment % SECOND / MILLISECOND));
    return out;
}
