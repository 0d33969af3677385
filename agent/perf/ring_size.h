/* How large each CPU's ring buffer should be. */
#pragma once

#include "common/base.h"

struct ring_demand {
    uint64_t rate; /* in Hz; 0 if it is not known */
    size_t cpu_count;
    bool has_waits, has_others;
    bool fits_copies; /* most samples take a small part of the 64 KiB that one may */
};

struct ring_size {
    size_t bytes;
    size_t watermark; /* so many wake the reader, who has until the rest is full */
};

struct ring_size ring_size_for(struct ring_demand demand);
