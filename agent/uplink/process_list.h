/* The processes, for a host to choose from. Command lines, which hold secrets, stay here. */
#pragma once

#include "common/array.h"
#include "proto/control.pb-c.h"

/* Starts as all zeros. A local one can be declared AUTO(census). */
struct census {
    ARRAY(Virtprof__Process *) processes; /* busiest first */
};

/* Watches them for a fraction of a second. */
void census_take(struct census *census);
void census_release(struct census *census);
#define census_auto census_release
