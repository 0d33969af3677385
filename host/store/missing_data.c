#include "host/store/missing_data.h"

#include "common/text.h"
#include "report/profile/timestamp.h"

/* Of a fleet's guests, only so many are named one by one. */
#define NAMES_SHOWN 12

static bool was_pruned(const struct profile_filter *filter, const struct guest_history *guest)
{
    return guest->pruned_until &&
           filter_takes_span(filter, guest->pruned_since, guest->pruned_until);
}

static void describe_gap(const struct profile_filter *filter, const struct guest_history *guest,
                         struct buffer *out)
{
    if (was_pruned(filter, guest)) {
        buffer_printf(out, "the samples of %s up to %s were pruned", guest->name,
                      timestamp_text(guest->pruned_until).text);
        return;
    }

    int64_t before = guest->heard_before, after = guest->heard_after;

    if (!before && guest->pruned_until <= filter->since)
        before = guest->pruned_until;
    if (filter->until && guest->pruned_since >= filter->until)
        after = guest->pruned_since;
    buffer_printf(out, "%s %s", guest->name,
                  guest->lacks_agent ? "has had no agent" : "was disconnected then");
    if (before)
        buffer_printf(out, ", last heard at %s", timestamp_text(before).text);
    if (after)
        buffer_printf(out, ", %s heard at %s", before ? "next" : "first",
                      timestamp_text(after).text);
}

static void describe_gaps(const struct profile_filter *filter, const struct guest_history *guests,
                          size_t count, bool was_any_heard, struct buffer *out)
{
    size_t gaps = 0;

    for (const struct guest_history *guest = guests; guest < guests + count; guest++) {
        if (!guest->is_wanted || (guest->was_heard && !was_pruned(filter, guest)) ||
            (was_any_heard && guest->lacks_agent) || ++gaps > SILENCES_SHOWN)
            continue;
        buffer_printf(out, "%s", gaps > 1 ? "; " : "");
        describe_gap(filter, guest, out);
    }
    if (gaps > SILENCES_SHOWN)
        buffer_printf(out, "; %zu more had gaps", gaps - SILENCES_SHOWN);
}

static bool matches_any(const char *pattern, const struct guest_history *guests, size_t count)
{
    const string_list patterns = {&pattern, 1, 1};

    for (size_t i = 0; i < count; i++)
        if (filter_matches(&patterns, guests[i].name))
            return true;
    return false;
}

static const char *nearest_name(const char *name, const struct guest_history *guests, size_t count)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;

    for (size_t i = 0; i < count; i++) {
        size_t distance = text_distance(name, guests[i].name);

        if (!nearest || distance < least) {
            nearest = guests[i].name;
            least = distance;
        }
    }
    return nearest;
}

static void describe_unknown_names(const struct profile_filter *filter,
                                   const struct guest_history *guests, size_t count,
                                   struct buffer *out)
{
    const char *unknown = NULL;

    for (size_t i = 0; i < filter->guests.count; i++) {
        if (matches_any(filter->guests.items[i], guests, count))
            continue;
        buffer_printf(out, "%s'%s'", unknown ? " or " : "no guest is named ",
                      filter->guests.items[i]);
        unknown = filter->guests.items[i];
    }
    if (!unknown)
        return;
    for (size_t i = 0; i < MIN(count, NAMES_SHOWN); i++)
        buffer_printf(out, "%s%s", i ? ", " : "; the store has ", guests[i].name);
    if (count > NAMES_SHOWN)
        buffer_printf(out, " and %zu more, of which the nearest is %s", count - NAMES_SHOWN,
                      nearest_name(unknown, guests, count));
}

void missing_data_explain(struct profile *profile, const struct guest_history *guests, size_t count)
{
    AUTO(buffer) struct buffer names = {0}, gaps = {0};
    bool was_any_heard = false;

    if (!count) {
        profile->why_empty =
            profile_text(profile, "the store is empty: no guest has sent anything");
        return;
    }
    for (size_t i = 0; i < count; i++)
        was_any_heard |= guests[i].was_heard;
    describe_unknown_names(profile->filter, guests, count, &names);
    /* Labels and hosts are in the batches, so nothing tells whether a silent guest is meant. */
    if (!was_any_heard || (!profile->filter->labels.count && !profile->filter->hosts.count))
        describe_gaps(profile->filter, guests, count, was_any_heard, &gaps);

    if (!was_any_heard)
        profile->why_empty = profile_text(profile, buffer_text(gaps.size ? &gaps : &names));
    else if (gaps.size)
        profile_add_note(profile, "", 0, buffer_text(&gaps));
    if (names.size && (was_any_heard || gaps.size))
        profile_add_note(profile, "", 0, buffer_text(&names));
}
