/* A status line on a terminal, for work that turns out to be long. */
#pragma once

#include "common/base.h"

/* Starts as all zeros. A local one can be declared AUTO(progress), which clears the line. */
struct progress_line {
    int64_t next; /* when a line is due */
    bool was_shown;
};

/* Whether to call log_status() now. Work that is over in half a second shows nothing. */
bool progress_is_due(struct progress_line *progress);
/* Does both, for a file. `size` is 0 if it is not known. */
void progress_of_reading(struct progress_line *progress, const char *name, uint64_t done,
                         uint64_t size);
void progress_end(struct progress_line *progress);
#define progress_auto progress_end
