/* The type that samples are pushed as. What a report would never add up has types of its own. */
#pragma once

#include "proto/segment.h"

#define TYPE_NAME_SIZE 128

struct profile_type {
    char family[TYPE_NAME_SIZE]; /* Pyroscope's __name__ */
    char name[TYPE_NAME_SIZE];
    const char *unit;
    uint64_t period;
    bool is_of_exits;
};

/* False for a track_series_kind() that this version does not know. */
bool profile_type_of(const Virtprof__Sampling *sampling, uint32_t series_kind,
                     struct profile_type *type);
