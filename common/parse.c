#include "common/parse.h"

#include "common/clock.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define PID_LIMIT 4194304 /* the kernel's PID_MAX_LIMIT */
#define PID_SEPARATORS ", \t\r\n"
#define LONGEST_DURATION (36500 * DAY)

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *number,
                  struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    char *digits = text_trim(copy), *end;

    errno = 0;
    *number = strtoull(digits, &end, 10);
    if (!isdigit((unsigned char)*digits) || *end || errno || *number < least || *number > most)
        return error_usage(error, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
                           least, most);
    return true;
}

bool parse_duration(const char *text, int64_t *nanoseconds, struct error *error)
{
    static const struct {
        const char *suffix;
        int64_t length;
    } units[] = {
        {"", SECOND},    {"ms", MILLISECOND}, {"s", SECOND}, {"m", MINUTE},
        {"min", MINUTE}, {"h", HOUR},         {"d", DAY},
    };
    AUTO_FREE char *copy = text_copy(text);
    char *digits = text_trim(copy), *end;
    double amount = strtod(digits, &end);
    bool is_decimal = end == digits + strspn(digits, "0123456789.");

    TABLE_EACH (unit, units) {
        double length = amount * (double)unit->length;

        if (is_decimal && strcasecmp(text_trim(end), unit->suffix) == 0 && length >= 1 &&
            length <= (double)LONGEST_DURATION) {
            *nanoseconds = (int64_t)(length + 0.5);
            return true;
        }
    }
    error_usage(error, "'%s' is not a length of time above zero", text);
    return error_remedy(error, "write it like 30 (seconds), 800ms, 30s, 5m, 2h or 7d");
}

static void add_once(pid_list *pids, pid_t pid)
{
    ARRAY_EACH (known, pids)
        if (*known == pid)
            return;
    ARRAY_PUSH(pids, pid);
}

bool parse_pids(const char *text, pid_list *pids, struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);
    char *rest, *word = strtok_r(copy, PID_SEPARATORS, &rest);

    if (!word) {
        error_usage(error, "the list of PIDs is empty");
        return error_remedy(error, "if it came from pidof or pgrep, no such process is running");
    }
    for (; word; word = strtok_r(NULL, PID_SEPARATORS, &rest)) {
        uint64_t pid;

        if (!parse_number(word, 1, PID_LIMIT, &pid, error)) {
            error_usage(error, "'%s' is not a PID, which is a number from 1 to %d", word,
                        PID_LIMIT);
            return error_remedy(error, "to choose processes by name, use --name");
        }
        add_once(pids, (pid_t)pid);
    }
    return true;
}
