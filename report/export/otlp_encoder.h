/* A flat profile as OpenTelemetry's ProfilesData, which is also the body of an export request. */
#pragma once

#include "report/export/flat_profile.h"

/* Within the first bytes of every such message: the zero entries of its first tables. */
#define OTLP_MARK "\x0a\x00\x12\x00\x1a\x00\x2a\x00\x32\x00\x3a\x00\x22\x1c"

/* Appends a part. Each series is a profile, and its labels are those of the resource. */
void otlp_encode(const struct flat_profile *flat, struct flat_part *part, struct buffer *out);
