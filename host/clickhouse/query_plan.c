#include "host/clickhouse/query_plan.h"

/* Fewer batches are not worth a rollup. */
#define FEWEST_BATCHES 3
/* Wider than report/profile/overlap.c allows for two readings of when one machine booted. */
#define BOOT_TOLERANCE (5 * SECOND)

/* When a run was sampling, by its machine's monotonic clock, and when that clock began. */
struct run_extent {
    struct slot_group *groups;
    size_t count;
    int64_t start, end, first_boot, last_boot;
    bool can_overlap;
};

void query_plan_release(struct query_plan *plan)
{
    intern_release(&plan->guest_names);
    ARRAY_RELEASE(&plan->guests);
    ARRAY_RELEASE(&plan->groups);
    ARRAY_RELEASE(&plan->pooled);
}

void query_plan_allow_for(struct query_plan *plan, uint64_t longest)
{
    int64_t reach = (int64_t)MIN(longest / 2 + 1, (uint64_t)ROW_START_LIMIT);

    plan->first_middle = plan->since - reach;
    plan->last_middle = MIN(plan->until, INT64_MAX - reach) + reach;
}

struct buffer query_plan_guest_rows(const struct query_plan *plan)
{
    struct buffer rows = {0};

    for (uint32_t i = 0; i < plan->guest_names.count; i++)
        put_text(&rows, intern_key(&plan->guest_names, i));
    return rows;
}

static struct slot_group take_group(const struct query_plan *plan, struct cursor *row)
{
    struct cursor name = take_bytes(row);
    struct slot_group group = {.guest = intern_find(&plan->guest_names, name.bytes, name.size),
                               .reading = READS_SAMPLES};
    int64_t *times[] = {&group.first_start, &group.last_start,      &group.first_end,
                        &group.last_end,    &group.first_monotonic, &group.last_monotonic,
                        &group.run_start};

    group.run = take_key(row);
    group.slot = cursor_u32(row);
    group.thinned = cursor_u32(row);
    group.numbers.first = cursor_u64(row) - (MAX(group.thinned, 1) - 1);
    group.numbers.last = cursor_u64(row);
    group.rows = cursor_u64(row);
    group.rows_in_time = cursor_u64(row);
    group.size = cursor_u64(row);
    TABLE_EACH (time, times) {
        uint64_t stored = cursor_u64(row);

        **time = (int64_t)MIN(stored, (uint64_t)INT64_MAX / 4 * 3);
    }
    group.steal_percent = cursor_u8(row);
    group.is_sampled = cursor_u8(row);
    group.has_samples = cursor_u8(row);
    return group;
}

static int by_run_and_numbers(const void *one, const void *other)
{
    const struct slot_group *a = one, *b = other;
    int order = COMPARE(a->guest, b->guest) ?: key_order(a->run, b->run);

    order = order ?: COMPARE(a->numbers.first, b->numbers.first);
    order = order ?: COMPARE(b->thinned, a->thinned);
    return order ?: COMPARE(a->slot, b->slot);
}

/* Whether thinned rows stand for all of a group, given how far those before it reach. */
static bool is_thinned_away(const struct slot_group *group, const struct slot_group *end,
                            uint64_t until)
{
    for (const struct slot_group *next = group + 1;
         !group->thinned && next < end &&
         next->numbers.first <= MIN(until + 1, group->numbers.last);
         next++)
        until = next->thinned ? MAX(until, next->numbers.last) : until;
    return group->numbers.last <= until;
}

/* Takes a run's groups in order of number, and leaves out those that a thinned row stands for. */
static struct run_extent settle_run(struct slot_group *groups, size_t count)
{
    struct run_extent run = {groups, count, INT64_MAX, 0, INT64_MAX, INT64_MIN, false};
    struct slot_group *highest = groups;
    uint64_t thinned_until = 0;
    int64_t start = INT64_MAX;

    for (struct slot_group *group = groups; group < groups + count; group++) {
        int64_t boot = group->first_start - group->first_monotonic;

        if (is_thinned_away(group, groups + count, thinned_until))
            group->reading = READS_NOTHING;
        else if (group->thinned)
            thinned_until = group->numbers.last;
        if (group != highest && group->numbers.first <= highest->numbers.last)
            group->shares_numbers = highest->shares_numbers = true;
        if (group->numbers.last > highest->numbers.last)
            highest = group;
        if (!group->thinned && group->reading != READS_NOTHING)
            start = MIN(start, group->run_start);
        run.start = MIN(run.start, group->first_monotonic);
        run.end = MAX(run.end, group->last_monotonic);
        run.first_boot = MIN(run.first_boot, boot);
        run.last_boot = MAX(run.last_boot, boot);
        run.can_overlap |= group->is_sampled || group->has_samples;
    }
    for (size_t i = 0; i < count; i++)
        groups[i].run_start = groups[i].thinned ? groups[i].first_start : start;
    return run;
}

static int by_start(const void *one, const void *other)
{
    return COMPARE(((const struct run_extent *)one)->start,
                   ((const struct run_extent *)other)->start);
}

static bool may_share_machine(const struct run_extent *one, const struct run_extent *other)
{
    return one->can_overlap && other->can_overlap &&
           one->first_boot - BOOT_TOLERANCE <= other->last_boot &&
           other->first_boot - BOOT_TOLERANCE <= one->last_boot;
}

static void mark_overlapped(const struct run_extent *run)
{
    for (size_t i = 0; i < run->count && !run->groups[i].is_overlapped; i++)
        run->groups[i].is_overlapped = true;
}

static void settle_guest(struct slot_group *groups, size_t count)
{
    AUTO(array) ARRAY(struct run_extent) runs = {0};

    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && slot_groups_are_of_one_run(&groups[first], &groups[end]))
            end++;
        ARRAY_PUSH(&runs, settle_run(groups + first, end - first));
    }
    ARRAY_SORT(&runs, by_start);
    /* A rollup's header may be longer than its batches by a seam at either end. */
    ARRAY_EACH (run, &runs) {
        for (const struct run_extent *later = run + 1;
             later < runs.items + runs.count && later->start < run->end + 2 * BATCH_SEAM; later++) {
            if (!may_share_machine(run, later))
                continue;
            mark_overlapped(run);
            mark_overlapped(later);
        }
    }
}

static int by_loading_order(const void *one, const void *other)
{
    const struct slot_group *a = one, *b = other;
    int order = COMPARE(a->guest, b->guest) ?: COMPARE(!a->thinned, !b->thinned);

    order = order ?: COMPARE(a->run_start, b->run_start);
    order = order ?: key_order(a->run, b->run);
    return order ?: COMPARE(a->slot, b->slot) ?: COMPARE(a->numbers.first, b->numbers.first);
}

void query_plan_find_groups(struct query_plan *plan, struct http_client *client)
{
    AUTO(buffer) struct buffer names = query_plan_guest_rows(plan);

    if (!names.size)
        return;
    while (plan->guests.count < plan->guest_names.count)
        ARRAY_PUSH(&plan->guests, (struct planned_guest){0});

    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES(GUESTS_TABLE(&names)),
        "SELECT guest, run, slot, thinned, min(number), max(number), count(),"
        " countIf((" IN_TIME ") AS is_in_time) AS rows_in_time, sum(size),"
        " min(start_ns), max(start_ns), min(end_ns), max(end_ns), min(monotonic_ns),"
        " max(toUInt64(monotonic_ns + end_ns - start_ns)), minIf(start_ns, is_in_time),"
        " max(steal_percent), max(is_sampled), max(has_samples) FROM batch_sums"
        " WHERE " IN_DAYS " AND guest IN guests AND slot BETWEEN %" PRId64 " AND %" PRId64
        " GROUP BY guest, run, slot, thinned, if(thinned > 0, number, 0) HAVING rows_in_time > 0",
        plan->until, plan->since, DAYS(plan->days), MAX(plan->first_middle, 0) / SLOT,
        plan->last_middle / SLOT);

    while (client_next(client, &reply)) {
        struct slot_group group = take_group(plan, &reply.rows);

        if (group.guest == INTERN_NONE)
            client_damaged(client);
        else
            ARRAY_PUSH(&plan->groups, group);
    }
    ARRAY_SORT(&plan->groups, by_run_and_numbers);

    struct slot_group *groups = plan->groups.items;
    size_t kept = 0;

    for (size_t first = 0, end = 0; first < plan->groups.count; first = end) {
        while (end < plan->groups.count && groups[end].guest == groups[first].guest)
            end++;
        settle_guest(groups + first, end - first);
    }
    ARRAY_EACH (group, &plan->groups)
        if (group->reading != READS_NOTHING)
            groups[kept++] = *group;
    plan->groups.count = kept;
    ARRAY_SORT(&plan->groups, by_loading_order);
}

size_t query_plan_span(const struct query_plan *plan, size_t first, uint32_t span)
{
    const struct slot_group *groups = plan->groups.items + first;
    size_t count = 1;

    while (!groups->thinned && first + count < plan->groups.count &&
           slot_groups_are_of_one_run(groups, &groups[count]) &&
           groups[count].slot / span == groups->slot / span)
        count++;
    return count;
}

struct rollup_ref query_plan_rollup(const struct query_plan *plan, size_t first, uint32_t span)
{
    const struct slot_group *groups = plan->groups.items + first;
    struct rollup_ref rollup = {0, span, groups->slot / span * span};
    AUTO(buffer) struct buffer content = {0};
    uint64_t rows = 0;

    put_text(&content, intern_key(&plan->guest_names, groups->guest));
    put_key(&content, groups->run);
    put_u32(&content, span);
    for (size_t i = 0, count = query_plan_span(plan, first, span); i < count; i++) {
        if (groups[i].thinned || groups[i].shares_numbers)
            return rollup;
        put_u32(&content, groups[i].slot);
        put_u64(&content, groups[i].rows);
        rows += groups[i].rows;
    }
    rollup.id = rows < FEWEST_BATCHES ? 0 : id_of_content(&content);
    return rollup;
}
