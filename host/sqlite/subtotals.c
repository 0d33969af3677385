#include "host/sqlite/subtotals.h"

#include "common/intern.h"
#include "host/sqlite/sums.h"

/* Holding more than this makes it flush. */
#define HELD_LIMIT (32 * MIB)
#define NO_GROUP UINT32_MAX

/* The groups whose samples the profile would put together, stack by stack. */
struct subtotal_series {
    struct profile_sample like;
    uint32_t last_group;
};

struct held_group {
    uint32_t offset, size; /* in `bytes` */
    uint32_t earlier;      /* in its series */
};

struct stack_total {
    uint64_t count, weight;
    bool is_listed;
};

struct subtotals {
    struct profile *profile;
    stack_loader *load_stack;
    void *context;

    struct intern series_numbers;
    ARRAY(struct subtotal_series) series_list;
    ARRAY(struct held_group) groups;
    struct buffer bytes;

    struct id_table *numbers;
    ARRAY(struct stack_total) totals; /* of the series at hand, by the profile's numbers */
    ARRAY(uint32_t) listed;           /* those that it has */
};

struct subtotals *subtotals_new(struct profile *profile, struct id_table *numbers,
                                stack_loader *load_stack, void *context)
{
    struct subtotals *subtotals = NEW(struct subtotals);

    subtotals->profile = profile;
    subtotals->load_stack = load_stack;
    subtotals->context = context;
    subtotals->numbers = numbers;
    return subtotals;
}

void subtotals_free(struct subtotals *subtotals)
{
    if (!subtotals)
        return;
    intern_release(&subtotals->series_numbers);
    ARRAY_RELEASE(&subtotals->series_list);
    ARRAY_RELEASE(&subtotals->groups);
    buffer_release(&subtotals->bytes);
    ARRAY_RELEASE(&subtotals->totals);
    ARRAY_RELEASE(&subtotals->listed);
    free(subtotals);
}

static struct subtotal_series *series_for(struct subtotals *subtotals,
                                          const struct profile_sample *like)
{
    const struct profile *profile = subtotals->profile;
    int64_t key[] = {like->thread, like->sampling, like->kind,
                     profile->time_step ? like->time / profile->time_step : 0};
    bool is_new;
    uint32_t number = intern_add(&subtotals->series_numbers, key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&subtotals->series_list, (struct subtotal_series){*like, NO_GROUP});
    return &subtotals->series_list.items[number];
}

bool subtotals_add(struct subtotals *subtotals, struct profile_sample like, struct cursor sums)
{
    if (!sums.size)
        return true;

    struct subtotal_series *series = series_for(subtotals, &like);

    ARRAY_PUSH(&subtotals->groups,
               (struct held_group){subtotals->bytes.size, sums.size, series->last_group});
    series->last_group = subtotals->groups.count - 1;
    buffer_append(&subtotals->bytes, sums.bytes, sums.size);

    size_t held = subtotals->bytes.size + subtotals->groups.count * sizeof(struct held_group) +
                  subtotals->series_list.count * sizeof(struct subtotal_series);

    return held < HELD_LIMIT || subtotals_flush(subtotals);
}

static bool total_group(struct subtotals *subtotals, const struct held_group *group,
                        uint64_t period, bool has_stacks)
{
    struct cursor sums = cursor_over(subtotals->bytes.bytes + group->offset, group->size);

    for (struct stored_sum sum = {0}; sums_next(&sums, period, &sum);) {
        const uint32_t *known = id_table_at(subtotals->numbers, sum.stack);

        if (!known)
            return false;

        uint32_t stack = !has_stacks ? STACK_COMPLETE : *known ?: subtotals->load_stack(subtotals->context, sum.stack);

        while (subtotals->totals.count <= stack)
            ARRAY_PUSH(&subtotals->totals, (struct stack_total){0});

        struct stack_total *total = &subtotals->totals.items[stack];

        if (!total->is_listed)
            ARRAY_PUSH(&subtotals->listed, stack);
        *total = (struct stack_total){total->count + sum.count, total->weight + sum.weight, true};
    }
    return !sums.failed;
}

static bool flush_series(struct subtotals *subtotals, const struct subtotal_series *series)
{
    uint64_t period = subtotals->profile->samplings.items[series->like.sampling].period;
    struct profile_sample sample = series->like;
    bool has_stacks = needs_stack(subtotals->profile, &sample);

    subtotals->listed.count = 0;
    for (uint32_t at = series->last_group; at != NO_GROUP; at = subtotals->groups.items[at].earlier)
        if (!total_group(subtotals, &subtotals->groups.items[at], period, has_stacks))
            return false;
    ARRAY_EACH (stack, &subtotals->listed) {
        struct stack_total *total = &subtotals->totals.items[*stack];

        sample.stack = *stack;
        sample.count = total->count;
        sample.weight = total->weight;
        profile_add_sum(subtotals->profile, sample);
        *total = (struct stack_total){0};
    }
    return true;
}

bool subtotals_flush(struct subtotals *subtotals)
{
    bool is_intact = true;

    ARRAY_EACH (series, &subtotals->series_list)
        is_intact = is_intact && flush_series(subtotals, series);
    intern_release(&subtotals->series_numbers);
    subtotals->series_list.count = subtotals->groups.count = subtotals->bytes.size = 0;
    return is_intact;
}
