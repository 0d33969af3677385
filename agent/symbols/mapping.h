#pragma once

#include "common/base.h"

/* An executable mapping, as /proc/PID/maps and the kernel's MMAP2 records give it. */
struct mapping {
    uint64_t start, end, offset;
    dev_t device;
    uint64_t inode; /* 0 for anonymous memory, and where the kernel is too old to say */
    const char *path;
};
