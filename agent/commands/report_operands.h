/* Which files of a command line are the base's, in a comparison. */
#pragma once

#include "common/cli/options.h"

/*
 * Sorts the operands into `bases` and `current`. The shell turns `--base before-*.vprof` into one
 * value and several operands, so the files that directly follow a --base are the base's too.
 */
bool base_sort_operands(const struct arguments *arguments, bool has_store, string_list *bases,
                        string_list *current, struct error *error);
