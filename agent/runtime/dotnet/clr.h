/* What the parts of the .NET reader share: the state of a runtime_process. */
#pragma once

#include "agent/runtime/dotnet/layout.h"

/* The tables of the cache. */
enum {
    CLR_RANGES,
    CLR_METHODS,
    CLR_SITES,
    CLR_ASSEMBLIES,
};

struct clr {
    unsigned version; /* 8, 9 and so on */
    struct clr_layout layout;
    uint64_t range_map;

    /* Code is freed only after a collection has found it unused, and the collector counts those. */
    struct range collection_counters;
    uint64_t collections; /* their sum */
    int64_t checked_at, unchanged_since;
};

static inline struct clr *clr_of(struct runtime_process *process)
{
    return process->state;
}
