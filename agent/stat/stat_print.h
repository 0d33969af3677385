/* The results of `stat`, for people and for programs. */
#pragma once

#include "agent/stat/stat_result.h"

#include <stdio.h>

struct stat_printer {
    FILE *out;
    uint64_t last_layout;  /* a hash of the widths of the last table's columns */
    const char *separator; /* for stat_as_csv */
    bool has_printed_interval;
};

struct stat_format {
    /* `end` is counted from the start of the run. */
    void (*interval)(struct stat_printer *printer, const struct stat_result *result, int64_t end);
    void (*summary)(struct stat_printer *printer, const struct stat_result *result);
};

extern const struct stat_format stat_as_text, stat_as_json, stat_as_csv;
