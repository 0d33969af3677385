/* Reads a date, a time of day and a zone in turn, each by a table of strptime() forms. */
#include "report/profile/timestamp.h"

#include "common/memory.h"
#include "common/quantity.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LAST_YEAR 2200 /* nanoseconds overflow in 2262 */
#define LONGEST_NIGHT (12 * HOUR)
#define UNSET (-1000)

struct form {
    const char *format;
    size_t size; /* if not 0, what it must span: strptime() also takes one digit for two */
};

/* A date and time, as far as it was written. */
struct written {
    struct tm fields; /* UNSET where the year, day or weekday was left out */
    int64_t fraction;
    bool has_time, has_offset;
    bool has_two_readings; /* as 03/04/2025 */
    char zone_name[8];
};

static const struct form date_forms[] = {
    {"%Y-%m-%d", 0},  {"%Y/%m/%d", 0}, {"%Y.%m.%d", 0}, {"%Y%m%d", 8},   {"%d.%m.%Y", 0},
    {"%d/%m/%Y", 0},  {"%m/%d/%Y", 0}, {"%d-%b-%Y", 0}, {"%d/%b/%Y", 0}, {"%d %b %Y", 0},
    {"%b %d, %Y", 0}, {"%b %d %Y", 0}, {"%d %b", 0},    {"%b %d", 0},    {0},
};

static const struct form time_forms[] = {
    {"%I:%M:%S %p", 0}, {"%I:%M %p", 0}, {"%I.%M %p", 0}, {"%I %p", 0}, {"%H:%M:%S", 0},
    {"%H:%M", 0},       {"%H.%M", 5},    {"%H%M%S", 6},   {"%H%M", 4},  {0},
};

static const struct form weekday_forms[] = {{"%a", 0}, {"last %a", 0}, {0}};
static const struct form year_forms[] = {{" %Y", 5}, {0}};

static bool is_inside_word(const char *at)
{
    return isdigit((unsigned char)*at) ||
           (isalpha((unsigned char)*at) && isalpha((unsigned char)at[-1]));
}

/* Dates have a year of four digits or none, which tells "Mar 1 2025" from "Mar 1 20:25". */
static bool take_form(const char **at, const struct form *forms, struct tm *fields)
{
    for (const struct form *form = forms; form->format; form++) {
        struct tm found = *fields;
        const char *end = strptime(*at, form->format, &found);

        if (!end || (form->size ? end != *at + form->size : is_inside_word(end)))
            continue;
        if (found.tm_year != UNSET && (found.tm_year < 70 || found.tm_year > LAST_YEAR - 1900))
            continue;
        *fields = found;
        *at = end;
        return true;
    }
    return false;
}

static bool take_word(const char **at, const char *word)
{
    bool is_there = strncasecmp(*at, word, strlen(word)) == 0;

    *at += is_there ? strlen(word) : 0;
    return is_there;
}

static int64_t take_fraction(const char **at)
{
    int64_t fraction = 0, place = SECOND;

    if (**at && strchr(".,", **at) && isdigit((unsigned char)(*at)[1]))
        for (++*at; isdigit((unsigned char)**at); ++*at)
            fraction += (**at - '0') * (place /= 10);
    return fraction;
}

static void take_date(const char **at, int64_t now, struct written *written)
{
    struct tm *fields = &written->fields;
    bool is_yesterday = take_word(at, "yesterday");

    if (is_yesterday || take_word(at, "today")) {
        struct tm day;

        localtime_r(&(time_t){now / SECOND}, &day);
        day.tm_mday -= is_yesterday;
        timegm(&day);
        *fields = (struct tm){.tm_year = day.tm_year, .tm_mon = day.tm_mon, .tm_mday = day.tm_mday};
        return;
    }
    if (take_form(at, weekday_forms, fields))
        *at += strspn(*at, ", ");

    size_t digits = strspn(*at, DIGITS);
    bool has_slash =
        digits <= 2 && (*at)[digits] == '/' && isdigit((unsigned char)(*at)[digits + 1]);

    if (take_form(at, date_forms, fields) && has_slash)
        written->has_two_readings = fields->tm_mday <= 12 && fields->tm_mday != fields->tm_mon + 1;
}

static bool take_time(const char **at, struct written *written)
{
    written->fields.tm_sec = UNSET;
    written->has_time = take_form(at, time_forms, &written->fields);
    if (written->fields.tm_sec == UNSET)
        written->fields.tm_sec = 0;
    else
        written->fraction = take_fraction(at);
    return written->has_time;
}

/* In a URL an unescaped + stands for a space, which ISO 8601 has no other use for. */
static void take_zone(const char **at, bool is_iso, struct written *written)
{
    char offset[8];
    int size = 0;

    if (is_iso && **at == ' ' && isdigit((unsigned char)(*at)[1])) {
        snprintf(offset, sizeof(offset), "+%.6s", *at + 1);

        const char *end = strptime(offset, "%z", &written->fields);

        written->has_offset = end;
        *at += end ? end - offset : 0;
        return;
    }

    const char *rest = *at + strspn(*at, " ");

    if (take_word(&rest, "UTC") || take_word(&rest, "GMT") || take_word(&rest, "Z")) {
        written->has_offset = true;
        *at = rest;
    }
    if (take_form(&rest, (const struct form[]){{"%z", 0}, {0}}, &written->fields)) {
        written->has_offset = true;
        *at = rest;
    } else if (!written->has_offset &&
               sscanf(rest, "%6[A-Za-z]%n", written->zone_name, &size) == 1) {
        *at = rest + size;
    }
}

static bool read_written(const char *text, int64_t now, struct written *written)
{
    const char *at = text;

    *written = (struct written){.fields = {.tm_year = UNSET, .tm_mday = UNSET, .tm_wday = UNSET}};
    take_date(&at, now, written);

    const char *time = at;
    bool is_iso = at > text && take_word(&time, "T");

    if (at > text && !is_iso && !take_word(&time, " at "))
        time += *time == ' ' ? strspn(time, " ") : strspn(time, ",-_: ");
    if (take_time(&time, written))
        at = time;
    if (at == text)
        return false;
    take_zone(&at, is_iso, written);
    if (written->fields.tm_year == UNSET && written->fields.tm_mday != UNSET)
        take_form(&at, year_forms, &written->fields); /* where date(1) puts it */
    return !*at;
}

static int64_t timestamp_of(const struct written *written)
{
    struct tm fields = written->fields;

    fields.tm_isdst = -1;

    time_t seconds =
        written->has_offset ? timegm(&fields) - written->fields.tm_gmtoff : mktime(&fields);

    return seconds * SECOND + written->fraction;
}

static struct tm fields_at(const struct written *written, int64_t moment)
{
    time_t seconds = moment / SECOND + (written->has_offset ? written->fields.tm_gmtoff : 0);
    struct tm fields;

    (written->has_offset ? gmtime_r : localtime_r)(&seconds, &fields);
    return fields;
}

/* Gives a time of day the date that is `days` after that of `moment`. */
static int64_t put_on_day(struct written *written, int64_t moment, int days)
{
    struct tm day = fields_at(written, moment);

    day.tm_mday += days;
    timegm(&day);
    written->fields.tm_year = day.tm_year;
    written->fields.tm_mon = day.tm_mon;
    written->fields.tm_mday = day.tm_mday;
    return timestamp_of(written);
}

/* Fills in the year or the date, where they were left out. */
static void complete(struct written *written, int64_t now, int64_t after)
{
    struct tm *fields = &written->fields, today = fields_at(written, now);

    if (fields->tm_year != UNSET)
        return;
    if (fields->tm_mday != UNSET) {
        fields->tm_year = today.tm_year;
        fields->tm_year -= timestamp_of(written) > now + DAY;
    } else if (fields->tm_wday != UNSET) {
        int days = (today.tm_wday - fields->tm_wday + 7) % 7;

        if (put_on_day(written, now, -days) > now)
            put_on_day(written, now, -days - 7);
    } else if (after) {
        if (put_on_day(written, after, 0) + DAY - after < LONGEST_NIGHT)
            put_on_day(written, after, 1);
    } else if (put_on_day(written, now, 0) > now) {
        put_on_day(written, now, -1);
    }
}

/* Names such as CST mean several zones, so only those of the local zone are known. */
static bool find_zone_name(struct written *written, int64_t now)
{
    static const int64_t distances[] = {0, -DAY, DAY, -182 * DAY, 182 * DAY};
    int64_t near = written->fields.tm_year == UNSET ? now : timestamp_of(written);

    TABLE_EACH (distance, distances) {
        struct tm local = fields_at(written, near + *distance);

        if (strcasecmp(local.tm_zone, written->zone_name) == 0) {
            written->fields.tm_gmtoff = local.tm_gmtoff;
            return written->has_offset = true;
        }
    }
    return false;
}

static bool is_on_calendar(struct tm fields)
{
    int month = fields.tm_mon;

    fields.tm_sec = 0; /* a leap second */
    timegm(&fields);
    return fields.tm_mon == month;
}

/* As summer time ends, the clocks show one hour twice. */
static bool comes_twice(const struct written *written, int64_t moment)
{
    long offset = fields_at(written, moment).tm_gmtoff, hour = HOUR / SECOND;

    return written->has_time && (fields_at(written, moment - HOUR).tm_gmtoff == offset + hour ||
                                 fields_at(written, moment + HOUR).tm_gmtoff == offset - hour);
}

static bool place_written(const char *text, struct written *written, int64_t now, int64_t after,
                          int64_t *moment, struct error *error)
{
    if (written->has_two_readings) {
        error_usage(error, "in '%s', either the day or the month could come first", text);
        return error_remedy(error, "write the date as YYYY-MM-DD");
    }
    if (*written->zone_name && !find_zone_name(written, now)) {
        error_usage(error, "in '%s', %s is neither UTC nor the local time zone", text,
                    written->zone_name);
        return error_remedy(error, "write its offset from UTC in its place, such as +01:00");
    }
    complete(written, now, after);
    if (!is_on_calendar(written->fields))
        return error_usage(error, "in '%s', the month has no such day", text);
    *moment = timestamp_of(written);
    if (!comes_twice(written, *moment))
        return true;
    error_usage(error, "'%s' came twice, as the clocks were put back", text);
    return error_remedy(error, "add its zone or offset from UTC, such as +01:00");
}

/* Ten digits count seconds; 13, 16 and 19 count milliseconds, microseconds and nanoseconds. */
static bool read_unix_time(const char *at, int64_t *moment)
{
    bool is_marked = take_word(&at, "@");
    size_t digits = strspn(at, DIGITS);
    int64_t unit = SECOND;

    if (digits < (is_marked ? 1 : 10) || digits > 19 || (digits > 10 && digits % 3 != 1))
        return false;
    for (size_t place = 10; place < digits; place++)
        unit /= 10;

    uint64_t whole = strtoull(at, NULL, 10) * (uint64_t)unit;

    at += digits;
    if (whole > (uint64_t)(LAST_YEAR - 1970) * 365 * DAY)
        return false;
    *moment = (int64_t)whole + take_fraction(&at) / (SECOND / unit);
    return !*at;
}

/* "10m", "-10m", "now-10m", "10 minutes ago", "an hour ago" or "last week". */
static bool read_age(const char *at, int64_t *age, struct error *error)
{
    size_t size = strlen(at);

    if (size > strlen(" ago") && strcasecmp(at + size - strlen(" ago"), " ago") == 0)
        size -= strlen(" ago");

    AUTO_FREE char *copy = duplicate(at, size);

    at = copy;
    if (take_word(&at, "now") && !*at)
        return true;
    at += strspn(at, " -");

    bool is_one = (take_word(&at, "a ") || take_word(&at, "an ") || take_word(&at, "last ")) &&
                  !isdigit((unsigned char)*at);
    AUTO_FREE char *length = text_format("%s%s", is_one ? "1 " : "", at);

    return parse_duration_with_unit(length, age, error);
}

static bool is_number(const char *text)
{
    const char *at = text + strspn(text, DIGITS);

    take_fraction(&at);
    return at > text && !*at;
}

static bool refuse_number(const char *number, struct error *error)
{
    error_usage(error, "'%s' could be a time of day, a date or a length of time", number);
    return error_remedy(error, "write it like 14:30 or 2025-03-01, or add a unit: %ss or %sm (ago)",
                        number, number);
}

bool timestamp_parse(const char *text, int64_t now, int64_t after, int64_t *moment,
                     struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    const char *words = text_trim(copy);
    struct written written;
    int64_t age = 0;

    if (read_unix_time(words, moment)) {
        /* It needs no placing. */
    } else if (is_number(words) && strspn(words, DIGITS) < strlen("YYYYMMDD")) {
        return refuse_number(words, error);
    } else if (read_age(words, &age, error)) {
        *moment = now - age;
    } else if (read_written(words, now, &written)) {
        if (!place_written(words, &written, now, after, moment, error))
            return false;
    } else if (error->code == EINVAL) {
        error_usage(error, "'%s' is not a time", text);
        return error_remedy(error, "write it like 10m (ago), 14:30, yesterday, '2025-03-01 14:30', "
                                   "2025-03-01T14:30:00+01:00 or 1740835800");
    } else {
        return false;
    }
    *moment = MAX(*moment, 1); /* to callers, 0 is no time at all */
    return true;
}
