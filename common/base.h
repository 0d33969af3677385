/* What nearly every file needs: the standard types, and a handful of macros. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <sys/types.h>

/* Unlike the C library's, these evaluate each argument once, so one may read a clock. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(<, a, b, __COUNTER__)
#define MAX(a, b) CHOOSE(>, a, b, __COUNTER__)
#define CHOOSE(order, a, b, unique) CHOOSE_NAMED(order, a, b, unique)
#define CHOOSE_NAMED(order, a, b, n)                             \
    ({                                                           \
        __typeof__((a) + (b)) first_##n = (a), second_##n = (b); \
        first_##n order second_##n ? first_##n : second_##n;     \
    })

#define LENGTH(table) (sizeof(table) / sizeof((table)[0]))

/* Points `row` at each element of a fixed-size array in turn. */
#define TABLE_EACH(row, table) \
    for (__typeof__ (&(table)[0])(row) = (table); (row) < (table) + LENGTH(table); (row)++)

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))

#ifndef IS_SANITIZED /* set by the Makefile */
#define IS_SANITIZED 0
#endif

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
