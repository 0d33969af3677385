/*
 * A row's samples as SQLite holds them: unsigned varints, in groups of one thread and kind.
 *
 *     group   thread, kind, size in bytes of the sums that follow
 *     sum     (its stack's id less that of the sum before) * 4 + form, then by form:
 *               0  nothing: one sample of one period
 *               1  the count: so many samples of one period
 *               2  the count and the weight
 *
 * Most sums take a byte or two, and a report reads tens of millions of them.
 */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"

struct stored_sum {
    uint32_t thread, kind;
    uint64_t stack, count, weight;
};

enum sum_form {
    SUM_SINGLE,
    SUM_COUNTED,
    SUM_WEIGHED,
    SUM_FORMS = 4
};

/* Sorts the sums, and appends them. */
void sums_write(struct stored_sum *sums, size_t count, uint64_t period, struct buffer *out);

struct sum_group {
    uint32_t thread, kind;
    struct cursor sums;
};

/* These two return false at the end, and at damage, which fails the cursor. */
bool sums_next_group(struct cursor *row, struct sum_group *group);

/* `sum` holds the one before it in the group, or zeros. Its thread and kind are left alone. */
static inline bool sums_next(struct cursor *sums, uint64_t period, struct stored_sum *sum)
{
    if (!cursor_left(sums))
        return false;

    uint64_t head = cursor_uleb(sums), form = head % SUM_FORMS;

    sum->stack += head / SUM_FORMS;
    sum->count = form == SUM_SINGLE ? 1 : cursor_uleb(sums);
    sum->weight = form == SUM_WEIGHED ? cursor_uleb(sums) : sum->count * period;
    return !sums->failed;
}
