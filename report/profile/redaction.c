#include "report/profile/redaction.h"

#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "report/profile/gaps.h"
#include "report/profile/profile_index.h"

#include <string.h>

/* They are numbered, because the time that each one took is summed by its name. */
static void rename_neighbours(struct profile *profile, const struct map *wanted)
{
    AUTO(intern) struct intern seen = {0};

    ARRAY_EACH (reading, &profile->readings) {
        size_t size = reading->neighbour_count * sizeof(struct neighbour);

        if (!size)
            continue;

        AUTO_FREE struct neighbour *neighbours = duplicate(reading->neighbours, size);

        for (struct neighbour *neighbour = neighbours;
             neighbour < neighbours + reading->neighbour_count; neighbour++) {
            if (neighbour->is_domain && map_get(wanted, (uintptr_t)neighbour->name))
                continue;

            AUTO_FREE char *name = text_format("%s#%u", neighbour->is_domain ? "other guest " : "",
                                               intern_add_text(&seen, neighbour->name) + 1);

            neighbour->name = profile_text(profile, name);
        }
        reading->neighbours = profile_keep(profile, neighbours, size);
    }
}

/* As a store's notes on a guest's gaps do. */
static bool starts_with_guest(struct profile *profile, const struct map *wanted, const char *text)
{
    if (text_starts_with(text, GAP_NOTE_START))
        text += strlen(GAP_NOTE_START);

    AUTO_FREE char *word = duplicate(text, strcspn(text, " "));

    return map_get(wanted, (uintptr_t)profile_text(profile, word));
}

/* They may suggest another guest, or quote the name of its recording. */
static void withhold_source_notes(struct profile *profile, const struct map *wanted)
{
    ARRAY_EACH (note, &profile->notes)
        if (!*note->guest_name && !starts_with_guest(profile, wanted, note->text))
            note->text = profile_text(profile, "this page may be incomplete: 'virtprof report' "
                                               "printed a warning when it was made");
}

void profile_redact(struct profile *profile)
{
    const struct profile_filter *filter = profile->filter;
    bool chooses_guests = filter->guests.count || filter->hosts.count || filter->labels.count;
    AUTO(map) struct map wanted = {0};

    /* The usual reason lists what the filter could have matched. */
    if (!profile->samples.count && (chooses_guests || filter_chooses_processes(filter) ||
                                    filter->threads.count || filter->modules.count))
        profile->why_empty = profile_text(profile, "none match the filters of this page");
    if (!chooses_guests)
        return;
    profile->source_name = NULL; /* it may be another guest's */
    ARRAY_EACH (guest, &profile->guests)
        if (!guest->rejection)
            map_put(&wanted, (uintptr_t)guest->name, guest);
    rename_neighbours(profile, &wanted);
    withhold_source_notes(profile, &wanted);
}
