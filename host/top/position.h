/* What `top` lists, and in which order. */
#pragma once

#include "proto/segment.h"
#include "report/analysis/key.h"

enum top_level {
    LEVEL_GUESTS,
    LEVEL_PROCESSES, /* of one guest */
    LEVEL_THREADS,   /* of one process */
    LEVEL_GROUPS,    /* by a key that the user chose */
};

enum top_order {
    ORDER_CPU,
    ORDER_LOST, /* steal time, or the host's delay */
    ORDER_NAME,
};

/* Where the user is. It outlasts profiles, so it holds nothing of theirs. */
struct top_position {
    enum top_level level;
    enum top_order order;
    char guest[STRING_SIZE_LIMIT + 1]; /* empty for any */
    uint32_t pid;
    struct key key; /* for LEVEL_GROUPS */
};
