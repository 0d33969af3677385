/*
 * Samples as the tables hold them. Numbers are unsigned varints, unless they are said to be coded.
 *
 *     section   description, dictionary, parts, header, sums; in RowBinary, as a batch's last
 * columns sums      series, one after another series    process, thread, kind, count, size of its
 * stacks * 2 + is_weighed, weight if so, stacks stacks    their number * 2 + is_weighed, and then
 * in order of id: if so     the ids skipped since the one before, the count and the weight if not
 * the ids skipped and the count less 1, coded; a sample weighs one period
 *
 * The code is exponential Golomb, of an order that follows the sizes of the last few numbers. A sum
 * takes about a byte, and a report reads hundreds of millions of them.
 */
#pragma once

#include "host/clickhouse/row_binary.h"
#include "report/profile/profile.h"

/* The first so many parts of a dictionary. */
struct dictionary_ref {
    uint64_t id;
    uint32_t parts;
};

/* Samples that have one description (a RowDetails of host, machine and sampling) and dictionary. */
struct section {
    struct cursor description;
    struct dictionary_ref dictionary;
    struct cursor header, sums;
};

void put_section(struct buffer *out, const struct section *section);
struct section take_section(struct cursor *row);
/* A batch's row with its details, but no threads or samples yet. NULL if they are damaged. */
struct row *row_of_parts(struct cursor description, struct cursor header,
                         const struct row_origin *origin);

/* One thread's samples of one kind. In a rollup, one series has the stacks of its whole process. */
struct packed_series {
    uint32_t process, thread; /* in the dictionary */
    uint32_t kind;            /* a track_series_kind() */
    struct profile_total total;
    struct cursor stacks;
};

void series_put(struct buffer *out, const struct packed_series *series, uint64_t period);
/* False at the end, and at damage, which fails the cursor. */
bool series_next(struct cursor *sums, uint64_t period, struct packed_series *series);

struct stack_sum {
    uint32_t stack;
    struct profile_total total;
};

typedef ARRAY(struct stack_sum) stack_sum_list;

/* The list is in order of stack. An empty one takes no bytes. */
void stack_sums_pack(const stack_sum_list *sums, uint64_t period, struct buffer *out);
/* Replaces the list's contents. False if the bytes are damaged. */
bool stack_sums_unpack(struct cursor packed, uint64_t period, stack_sum_list *sums);

/* Sums by stack, and gives the result in order, without hashing or sorting. Starts as all zeros. */
struct stack_totals {
    struct profile_total *totals;
    uint64_t *marks, *marked_words; /* a bit for each total in use, and for each word of those */
    size_t capacity;
};

void stack_totals_grow(struct stack_totals *table, uint32_t stack);

static inline void stack_totals_add(struct stack_totals *table, struct stack_sum sum)
{
    if (sum.stack >= table->capacity)
        stack_totals_grow(table, sum.stack);
    table->totals[sum.stack].count += sum.total.count;
    table->totals[sum.stack].weight += sum.total.weight;
    table->marks[sum.stack / 64] |= UINT64_C(1) << sum.stack % 64;
    table->marked_words[sum.stack / 64 / 64] |= UINT64_C(1) << sum.stack / 64 % 64;
}

/* Replaces the list's contents, and leaves the table empty. */
void stack_totals_drain(struct stack_totals *table, stack_sum_list *sums);
void stack_totals_release(struct stack_totals *table);
#define stack_totals_auto stack_totals_release
