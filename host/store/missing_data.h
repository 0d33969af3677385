/* Silence is not idleness: says what a query could not find, and why. */
#pragma once

#include "report/profile/profile.h"

/* Only the first so many guests that were not heard need their nearest times. */
#define SILENCES_SHOWN 5

/* What a store knows of a guest, around the time that was asked for. A time of 0 means never. */
struct guest_history {
    const char *name;
    /* The rest is filled only if the filter wants that name. */
    bool is_wanted;
    bool lacks_agent;                   /* all that was ever stored of it is its host's */
    bool was_heard;                     /* in that time */
    int64_t heard_before, heard_after;  /* the nearest times outside it */
    int64_t pruned_since, pruned_until; /* all that was pruned lies between these */
};

/* Sets the profile's `why_empty` if no guest was heard, and otherwise adds notes. */
void missing_data_explain(struct profile *profile, const struct guest_history *guests,
                          size_t count);
