#include "host/sqlite/sums.h"

#include "proto/segment.h"

static int compare_groups(const struct stored_sum *one, const struct stored_sum *other)
{
    return COMPARE(one->thread, other->thread) ?: COMPARE(one->kind, other->kind);
}

static int compare_sums(const void *first, const void *second)
{
    const struct stored_sum *one = first, *other = second;

    return compare_groups(one, other) ?: COMPARE(one->stack, other->stack);
}

static enum sum_form form_of(const struct stored_sum *sum, uint64_t period)
{
    /* Another sample type has another period. */
    if (sum->weight != sum->count * period || sum->kind >> SERIES_KIND_BITS)
        return SUM_WEIGHED;
    return sum->count == 1 ? SUM_SINGLE : SUM_COUNTED;
}

static void write_group(const struct stored_sum *sums, size_t count, uint64_t period,
                        struct buffer *out)
{
    AUTO(buffer) struct buffer body = {0};

    for (size_t i = 0; i < count; i++) {
        enum sum_form form = form_of(&sums[i], period);

        buffer_append_uleb(&body, (sums[i].stack - (i ? sums[i - 1].stack : 0)) * SUM_FORMS + form);
        if (form != SUM_SINGLE)
            buffer_append_uleb(&body, sums[i].count);
        if (form == SUM_WEIGHED)
            buffer_append_uleb(&body, sums[i].weight);
    }
    buffer_append_uleb(out, sums->thread);
    buffer_append_uleb(out, sums->kind);
    buffer_append_uleb(out, body.size);
    buffer_append(out, body.bytes, body.size);
}

void sums_write(struct stored_sum *sums, size_t count, uint64_t period, struct buffer *out)
{
    array_sort(sums, count, sizeof(*sums), compare_sums);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_groups(&sums[first], &sums[end]) == 0)
            end++;
        write_group(sums + first, end - first, period, out);
    }
}

bool sums_next_group(struct cursor *row, struct sum_group *group)
{
    if (!cursor_left(row))
        return false;
    group->thread = cursor_uleb(row);
    group->kind = cursor_uleb(row);
    group->sums = cursor_slice(row, cursor_uleb(row));
    return !row->failed;
}
