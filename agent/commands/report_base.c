#include "agent/commands/report_base.h"

#include "common/clock.h"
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

static bool ends_before(const struct profile_filter *one, const struct profile_filter *other)
{
    return one->until && one->until <= other->since;
}

/* `is_same_data` if only their ranges tell the two sides apart. */
static bool separate_ranges(struct profile_filter *current, struct profile_filter *base,
                            bool is_same_data, struct error *error)
{
    if (!base->until && base->since < current->since)
        base->until = current->since;
    if (!is_same_data)
        return true;
    if (!current->since && base->until && base->until < (current->until ?: INT64_MAX))
        current->since = base->until;
    if (base->until || ends_before(current, base))
        return true;
    error_usage(error, "the base has no end, so it would overlap what it is compared with");
    return error_remedy(error, "give a --since that is later than --base-since, or --base-until");
}

bool base_resolve_filters(struct profile_filter *current, struct profile_filter *base,
                          bool has_own_source, struct error *error)
{
    struct profile_filter own = *base;
    bool has_own_range = own.since_text || own.until_text;
    bool is_same_data = !has_own_source && !own.guests.count && !own.pids.count;
    int64_t now = clock_wall();

    *base = *current;
    base->guests = own.guests.count ? own.guests : base->guests;
    base->pids = own.pids.count ? own.pids : base->pids;
    if (has_own_range) {
        base->since_text = own.since_text;
        base->until_text = own.until_text;
    }
    if (!filter_resolve(current, now, error))
        return false;
    if (!filter_resolve(base, now, error))
        return error_prefix(error, "for the base");
    if (has_own_range && !separate_ranges(current, base, is_same_data, error))
        return false;
    if (ends_before(base, current) || ends_before(current, base))
        base->yields_to = current;
    return true;
}
