/* Values as people type them. A failure is a usage error that quotes the text. */
#pragma once

#include "common/array.h"
#include "common/error.h"

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *number,
                  struct error *error);
/* "30" (seconds), "800ms", "1.5s", "5m", "2h" or "7d"; more than zero. */
bool parse_duration(const char *text, int64_t *nanoseconds, struct error *error);
/* Adds the PIDs in `text`, split at commas and white space, to those that `pids` has. */
bool parse_pids(const char *text, pid_list *pids, struct error *error);
