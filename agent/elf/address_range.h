/* Ranges of addresses, and arrays of things that begin with one. */
#pragma once

#include "common/base.h"

struct range {
    uint64_t start, end;
};

static inline bool range_holds(struct range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

/* How many items start at or before `address`. Each begins with its uint64_t start, in order. */
#define COUNT_STARTED_BY(array, address) \
    count_started_by((array)->items, (array)->count, sizeof(*(array)->items), address)

static inline size_t count_started_by(const void *items, size_t count, size_t item_size,
                                      uint64_t address)
{
    size_t low = 0;

    while (count > 0) {
        size_t half = count / 2;
        bool has_started =
            *(const uint64_t *)((const char *)items + (low + half) * item_size) <= address;

        low += has_started ? half + 1 : 0;
        count = has_started ? count - half - 1 : half;
    }
    return low;
}

/* For ARRAY_SORT, on such items. */
static inline int compare_starts(const void *one, const void *other)
{
    uint64_t first = *(const uint64_t *)one, second = *(const uint64_t *)other;

    return (first > second) - (first < second);
}
