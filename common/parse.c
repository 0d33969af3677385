#include "common/parse.h"

#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define PID_LIMIT 4194304 /* the kernel's PID_MAX_LIMIT */
#define PID_SEPARATORS ", \t\r\n"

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
