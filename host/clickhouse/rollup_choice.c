/*
 * Where a plan can read rollups, and still give the profile that the batches would.
 *
 * A rollup knows neither when a sample was taken, nor which thread of its process had which stack.
 * A pooled one has only the used stacks of several guests' rollups, and not whose each was.
 */
#include "host/clickhouse/query_plan.h"
#include "host/store/row_details.h"

/* In a statement, with the arguments of SLOT_BOUNDS. */
#define IN_SLOTS IN_DAYS " AND span IN (1, 6) AND slot BETWEEN %" PRId64 " AND %" PRId64
#define SLOT_BOUNDS(plan)                                                   \
    DAYS((plan)->days), MAX((plan)->first_middle, 0) / HOUR *SLOTS_AN_HOUR, \
        (plan)->last_middle / SLOT

static bool takes_rollups(const struct profile *profile)
{
    const struct profile_filter *filter = profile->filter;

    return profile->time_step == TIME_STEP_NONE && !profile->keeps_batches &&
           !filter->threads.count &&
           (profile->pools_threads ||
            ((profile->pools_stacks || profile->skips_stacks) && !filter_judges_stacks(filter)));
}

static bool takes_pooled_rollups(const struct profile *profile)
{
    return profile->pools_stacks && !profile->keeps_runs &&
           !filter_judges_stacks(profile->filter) && !filter_chooses_processes(profile->filter);
}

/* A profile of its own is the judge, so that the caller's gets only guests that have batches. */
static void judge_guests(struct query_plan *plan, struct http_client *client,
                         const struct buffer *names, const struct profile_filter *filter)
{
    AUTO(profile) struct profile *judge = profile_new(filter, TIME_STEP_NONE);
    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES(GUESTS_TABLE(names)),
        "SELECT DISTINCT guest, description FROM batch_sums WHERE " IN_DAYS
        " AND guest IN guests AND slot BETWEEN %" PRId64 " AND %" PRId64,
        DAYS(plan->days), MAX(plan->first_middle, 0) / SLOT, plan->last_middle / SLOT);

    ARRAY_EACH (guest, &plan->guests)
        guest->is_unwanted = true;
    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        uint32_t number = intern_find(&plan->guest_names, name, strlen(name));
        AUTO(details) Virtprof__RowDetails *details = details_unpack(take_bytes(&reply.rows), 0);

        if (!details || number == INTERN_NONE) {
            client_damaged(client);
            return;
        }

        uint32_t judged = details_add_guest(judge, name, details);
        bool is_rejected = judge->guests.items[judged].rejection;

        plan->guests.items[number].is_unwanted &= is_rejected;
        plan->guests.items[number].is_partly_wanted |= is_rejected;
    }
}

/* What is true of a slot's first and last batch is true of those between. */
static bool wants_every_batch(const struct profile *profile, const struct slot_group *group)
{
    const struct profile_filter *other_side = profile->filter->yields_to;

    return !group->is_overlapped && group->rows == group->rows_in_time &&
           profile_wants_span(profile, group->first_start, group->first_end) &&
           profile_wants_span(profile, group->last_start, group->last_end) &&
           !(other_side && filter_takes_span(other_side, group->first_start, group->last_end));
}

/* Returns how many groups a rollup of that span stands for, or 0. */
static size_t try_rollup(struct query_plan *plan, const struct profile *profile,
                         const struct map *stored, size_t first, uint32_t span)
{
    struct slot_group *groups = plan->groups.items + first;
    struct rollup_ref rollup = query_plan_rollup(plan, first, span);
    size_t count = query_plan_span(plan, first, span);

    if (!map_get(stored, rollup.id))
        return 0;
    for (size_t i = 0; i < count; i++)
        if (!wants_every_batch(profile, &groups[i]))
            return 0;
    groups[count - 1].rollup = rollup;
    groups[count - 1].reads_used = groups->reading == READS_SAMPLES;
    for (size_t i = 0; i < count; i++)
        groups[i].reading = READS_NOTHING;
    return count;
}

static void choose_rollups(struct query_plan *plan, struct http_client *client,
                           const struct buffer *names, const struct profile *profile)
{
    AUTO(map) struct map stored = {0};
    AUTO(result_set)
    struct result_set reply = client_select(
        client, EXTERNAL_TABLES(GUESTS_TABLE(names)),
        "SELECT id FROM rollup_sums WHERE " IN_SLOTS " AND guest IN guests", SLOT_BOUNDS(plan));

    while (client_next(client, &reply))
        map_put(&stored, cursor_u64(&reply.rows), plan);
    for (size_t at = 0; at < plan->groups.count;)
        at += try_rollup(plan, profile, &stored, at, SLOTS_AN_HOUR)
                  ?: try_rollup(plan, profile, &stored, at, 1) ?: 1;
}

/* A finding says to the batch when a guest lost time, so one that may have any keeps its headers.
 */
static void keep_headers_for_findings(struct query_plan *plan)
{
    AUTO_FREE bool *has_steal = allocate(plan->guests.count, sizeof(bool));

    ARRAY_EACH (group, &plan->groups)
        has_steal[group->guest] |= group->steal_percent / 100.0 >= STEAL_NOISE_SHARE;
    ARRAY_EACH (group, &plan->groups)
        if (has_steal[group->guest] && group->reading == READS_NOTHING)
            group->reading = READS_HEADERS;
}

/* Takes the members out of `available`, if it has them all. */
static bool claim_members(struct map *available, struct cursor members)
{
    for (struct cursor ids = members; cursor_left(&ids);)
        if (!map_get(available, cursor_u64(&ids)))
            return false;
    while (cursor_left(&members)) {
        struct slot_group *group = map_remove(available, cursor_u64(&members));

        if (group)
            group->reads_used = false;
    }
    return true;
}

static void choose_pooled_rollups(struct query_plan *plan, struct http_client *client)
{
    AUTO(map) struct map available = {0};
    AUTO(buffer) struct buffer ids = {0};

    ARRAY_EACH (group, &plan->groups) {
        if (!group->reads_used || plan->guests.items[group->guest].is_partly_wanted)
            continue;
        map_put(&available, group->rollup.id, group);
        put_u64(&ids, group->rollup.id);
    }
    if (available.count < 2)
        return;

    AUTO(result_set)
    struct result_set reply =
        client_select(client, EXTERNAL_TABLES({"wanted", "id UInt64", &ids}),
                      "SELECT id, span, slot, rollups FROM pooled_sums PREWHERE " IN_SLOTS
                      " AND first_rollup IN wanted ORDER BY slot, length(rollups) DESC",
                      SLOT_BOUNDS(plan));

    while (client_next(client, &reply)) {
        struct rollup_ref pooled = {.id = cursor_u64(&reply.rows)};

        pooled.span = cursor_u32(&reply.rows);
        pooled.slot = cursor_u32(&reply.rows);
        if (claim_members(&available, take_bytes(&reply.rows)))
            ARRAY_PUSH(&plan->pooled, pooled);
    }
}

void query_plan_shorten(struct query_plan *plan, struct http_client *client,
                        const struct profile *profile)
{
    const struct profile_filter *filter = profile->filter;
    AUTO(buffer) struct buffer names = query_plan_guest_rows(plan);

    if (!plan->groups.count)
        return;
    if (filter->hosts.count || filter->labels.count || filter->apart_from)
        judge_guests(plan, client, &names, filter);
    ARRAY_EACH (group, &plan->groups)
        if (plan->guests.items[group->guest].is_unwanted)
            group->reading = READS_HEADERS;
    if (!takes_rollups(profile))
        return;
    choose_rollups(plan, client, &names, profile);
    keep_headers_for_findings(plan);
    if (profile->skips_stacks && !filter_judges_stacks(filter))
        ARRAY_EACH (group, &plan->groups)
            group->reads_used = false;
    if (takes_pooled_rollups(profile))
        choose_pooled_rollups(plan, client);
}
