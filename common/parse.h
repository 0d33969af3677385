/* Values as people type them. A failure is a usage error that quotes the text. */
#pragma once

#include "common/array.h"
#include "common/error.h"
#include "common/quantity.h"

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *number,
                  struct error *error);
/* Adds the PIDs in `text`, split at commas and white space, to those that `pids` has. */
bool parse_pids(const char *text, pid_list *pids, struct error *error);
