#include "agent/commands/report_operands.h"

#include "common/log.h"
#include "proto/recording.h"

#include <string.h>
#include <unistd.h>

/* Values and operands point into what was typed, so their addresses tell where they stood. */
static bool is_listed(const string_list *list, const char *word)
{
    ARRAY_EACH (item, list)
        if (*item == word)
            return true;
    return false;
}

static void move_followers(const struct arguments *arguments, string_list *bases,
                           string_list *current)
{
    char **operand = arguments->operands;
    bool follows_base = false;

    for (char **word = arguments->typed; *word; word++) {
        if (*word == *operand)
            ARRAY_PUSH(follows_base ? bases : current, *operand++);
        else
            follows_base = is_listed(bases, *word);
    }
}

bool base_sort_operands(const struct arguments *arguments, bool has_store, string_list *bases,
                        string_list *current, struct error *error)
{
    move_followers(arguments, bases, current);
    if (has_store || current->count || !arguments->operand_count)
        return true;

    /* In `--base before.vprof after.vprof`, the last file is the current one. */
    const char *last = bases->items[--bases->count], *before = bases->items[bases->count - 1];
    bool may_be_pattern = strcmp(before, last) < 0; /* the shell sorts what a pattern matches */

    if (arguments->operand_count > 1 ||
        (may_be_pattern && access(RECORDING_DEFAULT_PATH, F_OK) == 0)) {
        error_usage(error, "cannot tell whether %s is part of the base, or is compared with it",
                    last);
        return error_remedy(error, "name the current profile first: report AFTER --base BEFORE...");
    }
    if (may_be_pattern)
        log_note("comparing %s with the base %s", last, before);
    ARRAY_PUSH(current, last);
    return true;
}
