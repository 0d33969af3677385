/*
 * Which guest loses its oldest batches when a store is over its size cap.
 *
 * The largest does, so that a flood evicts only itself. But guests whose whole history is older
 * than all of the largest's go before it, until they hold only a quarter of the store: otherwise
 * many small guests that have departed would leave no room for a live one.
 *
 * The members of a group count as one guest. Once it is chosen, the same rule chooses among them.
 */
#pragma once

#include "common/array.h"

struct guest_usage {
    int64_t id;
    uint32_t owner; /* the same number for all members of a group, and for no other guest */
    int64_t size;
    int64_t oldest, newest; /* the starts of its batches */
};

/* `guests` are sorted by owner. NULL if none of them holds anything. */
struct guest_usage *eviction_choose(struct guest_usage *guests, size_t count);
