/*
 * systemd skips any line of an EnvironmentFile that it does not understand, such as one with
 * "export" or a byte order mark, and an earlier line or a default then takes its place. The units
 * run this first, in the service's environment, to compare that with what the file says.
 */
#include "agent/commands/commands.h"
#include "common/array.h"
#include "common/text.h"
#include "common/text_file.h"

#include <errno.h>
#include <string.h>

#define PREFIX "VIRTPROF_"
#define QUOTING "\"'\\ \t"

struct assignment {
    const char *name, *value; /* the value is NULL unless the line is NAME=VALUE */
    size_t line;
};

typedef ARRAY(struct assignment) assignment_list;

/* Keeps the last for each name. They point into `text`. */
static void find_assignments(char *text, assignment_list *found)
{
    for (size_t number = 1; text; number++) {
        char *line = text_trim(strsep(&text, "\n")), *value = strstr(line, PREFIX);

        if (!value || *line == '#' || *line == ';')
            continue;

        bool starts_line = value == line;
        struct assignment latest = {.name = text_trim(strsep(&value, "=")), .line = number};
        size_t at = 0;

        latest.value = starts_line ? value : NULL;
        while (at < found->count && !text_equal(found->items[at].name, latest.name))
            at++;
        if (at == found->count)
            ARRAY_PUSH(found, latest);
        found->items[at] = latest;
    }
}

/* By a backslash at the end, or a quote that is still open. */
static bool is_continued(const char *value)
{
    const char *quote = strpbrk(value, "\"'");

    return text_ends_with(value, "\\") || (quote && !strchr(quote + 1, *quote));
}

/* Quoting is systemd's to interpret, so it is left out of the comparison. */
static bool has_arrived(const struct assignment *assignment)
{
    const char *written = assignment->value, *got = getenv(assignment->name);

    for (; written && got; written++, got++) {
        written += strspn(written, QUOTING);
        got += strspn(got, QUOTING);
        if (!*written)
            return !*got || is_continued(assignment->value);
        if (*written != *got)
            break;
    }
    return false;
}

/* No message quotes a value, which may be a password. */
static bool check(const char *path, const char *needed, struct error *error)
{
    AUTO_FREE char *text = text_file_read(path, MIB, error);
    assignment_list found = {0};
    const struct assignment *lost = NULL;

    if (!text && error->code != ENOENT)
        return false;
    find_assignments(text, &found);
    ARRAY_EACH (each, &found) {
        bool is_misspelt = strstr(each->name, "_OPT") && !text_equal(each->name, needed);

        if (!lost && (is_misspelt || !has_arrived(each)))
            lost = each;
    }
    if (lost) {
        error_set(error, "line %zu of %s does not reach the service", lost->line, path);
        error_remedy(error,
                     "write it like %s=\"...\",\nwith no 'export' or byte order mark before it, "
                     "and close the quotes of earlier lines",
                     needed);
    }
    ARRAY_RELEASE(&found);
    if (lost || *(getenv(needed) ?: ""))
        return !lost;
    error_set(error, "%s is not set", needed);
    return error_remedy(error, "give the service's options in %s, as %s=\"...\"", path, needed);
}

static int run_check(UNUSED void *settings, const struct arguments *arguments)
{
    struct error error;
    bool is_sound = arguments->operand_count == 2
                        ? check(arguments->operands[0], arguments->operands[1], &error)
                        : error_usage(&error, "give a file and the name of a variable");

    return is_sound ? EXIT_DONE : command_fail(&error);
}

const struct command check_environment_command = {
    .name = "check-environment",
    .usage = "FILE VARIABLE",
    .description = "What the systemd units run first. Fails if VARIABLE is not set, or if one of\n"
                   "virtprof's variables in FILE has another value in the environment.",
    .operands = OPERANDS_ANYWHERE,
    .run = run_check,
};
