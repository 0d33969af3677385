/*
 * Allocation and clean-up.
 *
 * These allocators never return NULL: out of memory, the program says so and exits. That loses
 * nothing, because recordings and stores only ever hold whole batches. In return, a size that
 * comes from outside must be checked against a cap before it gets here.
 *
 * A local that owns something is declared AUTO, so that every return is safe:
 *
 *     AUTO(ring) struct ring *ring = ring_new(...);
 *     if (!ring_map(ring, error))
 *         return NULL;
 *     return TAKE(ring);
 */
#pragma once

#include "common/base.h"

#include <stdlib.h>

/* Zeroed memory for `count` elements. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
/* A copy with a NUL after it. */
void *duplicate(const void *bytes, size_t size) __attribute__((returns_nonnull));
/* For what another library allocated: returns `memory` unless it is NULL. */
void *must_have(void *memory) __attribute__((returns_nonnull));

#define NEW(type) ((type *)allocate(1, sizeof(type)))

/* Makes AUTO(thing) call thing_free(), which must accept NULL, on a `struct thing *`. */
#define DEFINE_AUTO(thing)                                 \
    static inline void thing##_auto(struct thing **holder) \
    {                                                      \
        thing##_free(*holder);                             \
    }

#define AUTO(thing) __attribute__((cleanup(thing##_auto), unused))
#define AUTO_FREE AUTO(memory)
#define AUTO_CLOSE AUTO(descriptor)

void memory_auto(void *holder);
void descriptor_auto(int *fd);

/* Moves ownership out of an AUTO variable. */
#define TAKE(pointer)                           \
    ({                                          \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })
int take_descriptor(int *fd);
