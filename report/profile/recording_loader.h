/* Recordings into a profile. */
#pragma once

#include "proto/recording.h"
#include "report/profile/profile.h"

/*
 * Adds every whole batch in the files, once, however often it is there. Damage, missing batches
 * and runs that were cut short become notes about the source.
 */
bool profile_read_recordings(struct profile *profile, const struct recording_source *sources,
                             size_t count, struct error *error);
