/*
 * A row's samples as SQLite holds them: unsigned varints, in groups of one thread and kind.
 *
 *     group   thread, kind, number of sums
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

/* Damage shows as a failed cursor. */
struct sum_reader {
    struct cursor cursor;
    uint64_t period, left_in_group;
    struct stored_sum sum;
};

/* Sets the thread and kind of `sum`. The group before must have been read to its end. */
bool sums_next_group(struct sum_reader *reader);

/* Sets the rest of `sum`. */
static inline bool sums_next(struct sum_reader *reader)
{
    if (!reader->left_in_group || reader->cursor.failed)
        return false;

    struct stored_sum *sum = &reader->sum;
    uint64_t head = cursor_uleb(&reader->cursor), form = head % SUM_FORMS;

    sum->stack += head / SUM_FORMS;
    sum->count = form == SUM_SINGLE ? 1 : cursor_uleb(&reader->cursor);
    sum->weight = form == SUM_WEIGHED ? cursor_uleb(&reader->cursor) : sum->count * reader->period;
    reader->left_in_group--;
    return !reader->cursor.failed;
}
