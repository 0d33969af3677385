/* What `top` lists, and in which order. */
#pragma once

#include "proto/segment.h"

enum level {
    LEVEL_GUESTS,
    LEVEL_PROCESSES, /* of one guest */
    LEVEL_THREADS,   /* of one process */
};

enum order {
    ORDER_CPU,
    ORDER_LOST, /* stolen time, or the host's delay */
    ORDER_NAME,
};

/* Where the user is. It outlasts profiles, so it holds nothing of theirs. */
struct place {
    enum level level;
    enum order order;
    char guest[STRING_SIZE_LIMIT + 1]; /* empty for any */
    uint32_t pid;
};
