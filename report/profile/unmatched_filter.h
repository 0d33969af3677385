/* A filter with several values passes samples even if one is a typing mistake. This says so. */
#pragma once

#include "report/profile/profile.h"

/* Adds a note for each value that matches nothing in the profile, or only a name that was cut
 * short. */
void note_unmatched_values(struct profile *profile);
