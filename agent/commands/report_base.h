/* Which files and times of a command line are the base's, in a comparison. */
#pragma once

#include "report/profile/sample_filter.h"

/*
 * Sorts the operands into `bases` and `current`. The shell turns `--base before-*.vprof` into one
 * value and several operands, so the files that directly follow a --base are the base's too.
 */
bool base_sort_operands(const struct arguments *arguments, bool has_store, string_list *bases,
                        string_list *current, struct error *error);

/*
 * Resolves both filters. `base` comes with the --base-... options alone, and takes every other
 * filter from `current`. A bound that was left out is set so that the two ranges do not overlap.
 */
bool base_resolve_filters(struct profile_filter *current, struct profile_filter *base,
                          bool has_own_source, struct error *error);
