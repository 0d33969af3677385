/* A growing array of any type. It starts as all zeros; growing moves the items. */
#pragma once

#include "common/memory.h"

#define ARRAY(type)              \
    struct {                     \
        __typeof__(type) *items; \
        size_t count, capacity;  \
    }

/* Makes room for `extra` more items. */
#define ARRAY_RESERVE(array, extra)                                                            \
    ((array)->items = array_grow((array)->items, &(array)->capacity, (array)->count + (extra), \
                                 sizeof(*(array)->items)))

#define ARRAY_PUSH(array, ...)                               \
    do {                                                     \
        __typeof__(*(array)->items) pushed_ = (__VA_ARGS__); \
        if ((array)->count == (array)->capacity)             \
            ARRAY_RESERVE(array, 1);                         \
        (array)->items[(array)->count++] = pushed_;          \
    } while (0)

/* Points `item` at each element in turn. The array must not grow meanwhile. */
#define ARRAY_EACH(item, array)                                \
    for (__typeof__ (&*(array)->items)(item) = (array)->items; \
         (item) && (item) < (array)->items + (array)->count; (item)++)

#define ARRAY_SORT(array, compare) \
    array_sort((array)->items, (array)->count, sizeof(*(array)->items), compare)

/* Frees the items and leaves the array empty. A local array can be declared AUTO(array). */
#define ARRAY_RELEASE(array) \
    (free((array)->items), (array)->items = NULL, (array)->count = (array)->capacity = 0)
#define array_auto memory_auto /* `items` comes first */

/* For sorting: negative, zero or positive. */
#define COMPARE(one, other) (((one) > (other)) - ((one) < (other)))

typedef ARRAY(const char *) string_list;
typedef ARRAY(pid_t) pid_list;

void *array_grow(void *items, size_t *capacity, size_t needed, size_t item_size);
void array_sort(void *items, size_t count, size_t item_size,
                int (*compare)(const void *, const void *));
