/* The results of `stat`, for people and for programs. */
#pragma once

#include "agent/stat/stat_result.h"
#include "common/buffer.h"

#include <stdio.h>

struct stat_printer {
    FILE *out;
    struct buffer last_header; /* so that intervals of one line each need not repeat it */
};

struct stat_format {
    /* `end` is counted from the start of the run. */
    void (*interval)(struct stat_printer *printer, const struct stat_result *result, int64_t end);
    void (*summary)(struct stat_printer *printer, const struct stat_result *result);
};

extern const struct stat_format stat_as_text, stat_as_json;
