/* A flat profile as pprof's Profile message. */
#pragma once

#include "report/export/flat_profile.h"

/* The first entries of every such string table. */
#define PPROF_START "\x32\x00\x32\x07samples"

/*
 * Appends a part of the next `series_count` series, not yet gzipped. A sample has its count, and
 * then a value for each series. The series' own labels are left to the caller.
 */
void pprof_encode(const struct flat_profile *flat, struct flat_part *part, size_t series_count,
                  struct buffer *out);
