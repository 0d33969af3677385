/* What nearly every file needs: the standard types, and a handful of macros. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */
#include <sys/types.h>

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
