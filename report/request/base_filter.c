#include "report/request/base_filter.h"

#include <string.h>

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

static bool has_key(const string_list *terms, const char *term)
{
    size_t size = strcspn(term, "=");

    ARRAY_EACH (other, terms)
        if (strcspn(*other, "=") == size && strncmp(*other, term, size) == 0)
            return true;
    return false;
}

/*
 * With one key on both sides, as for two versions, all else applies to both. Otherwise the current
 * side names a canary and the base is the rest, or it names nothing and is itself the rest.
 */
static void separate_labels(struct base_filter *base, struct report_options *options)
{
    struct profile_filter *current = &options->filter;
    const struct profile_filter *own = &options->base_filter;
    bool shares_a_key = false;

    ARRAY_EACH (term, &own->labels) {
        shares_a_key |= has_key(&current->labels, *term);
        ARRAY_PUSH(&base->labels, *term);
    }
    ARRAY_EACH (term, &current->labels)
        if (shares_a_key && !has_key(&own->labels, *term))
            ARRAY_PUSH(&base->labels, *term);
    base->filter.labels = base->labels;
    base->filter.guests = shares_a_key ? base->filter.guests : own->guests;
    if (options->bases.count || own->since_text || own->until_text || options->has_previous_base)
        return;
    base->own_guests = (struct profile_filter){.guests = own->guests, .labels = own->labels};
    base->other_guests =
        (struct profile_filter){.guests = current->guests, .labels = current->labels};
    if (current->guests.count || current->labels.count)
        base->filter.apart_from = &base->other_guests;
    else
        current->apart_from = &base->own_guests;
}

static bool check_previous(const struct report_options *options, struct error *error)
{
    const struct profile_filter *own = &options->base_filter;

    if (options->bases.count || own->since_text || own->until_text) {
        error_usage(error, "--base previous is a range of the same source, so it takes no other");
        return error_remedy(error, "for a file of that name, write ./previous");
    }
    if (options->filter.since)
        return true;
    error_usage(error, "--base previous needs a range to come before");
    return error_remedy(error, "give --since, as in: --since 10m --base previous");
}

bool base_filter_make(struct base_filter *base, struct report_options *options, int64_t now,
                      struct error *error)
{
    struct profile_filter *current = &options->filter, *filter = &base->filter;
    struct profile_filter own = options->base_filter;
    bool is_same_data =
        !options->bases.count && !own.guests.count && !own.pids.count && !own.labels.count;

    if (options->has_whole_base) {
        *filter = own;
        return filter_resolve(filter, now, error) || error_prefix(error, "for the base");
    }
    *filter = *current;
    filter->guests = own.guests.count ? own.guests : filter->guests;
    filter->pids = own.pids.count ? own.pids : filter->pids;
    if (own.labels.count)
        separate_labels(base, options);
    if (options->has_previous_base)
        return check_previous(options, error);
    filter->origin = own.origin; /* "+2s" skips as much of other recordings as of these */
    if (!own.since_text && !own.until_text)
        return !options->bases.count || filter_resolve(filter, now, error);
    if (!filter_resolve(&own, now, error))
        return error_prefix(error, "for the base");
    filter->since = own.since;
    filter->until = own.until;
    if (!separate_ranges(current, filter, is_same_data, error))
        return false;
    if (ends_before(filter, current) || ends_before(current, filter))
        filter->yields_to = current;
    return true;
}

void base_filter_precede(struct base_filter *base, const struct profile *current)
{
    const struct profile_filter *range = current->filter;
    int64_t length = (range->until ?: current->end) - range->since;

    base->filter.until = range->since;
    base->filter.since = MAX(range->since - MAX(length, 1), 1);
    base->filter.yields_to = range;
}

void base_filter_release(struct base_filter *base)
{
    ARRAY_RELEASE(&base->labels);
}
