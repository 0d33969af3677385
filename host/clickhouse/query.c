/* A query finds its guests and days, plans which rows to read, and loads them. */
#include "host/clickhouse/row_loader.h"
#include "host/store/missing_data.h"

struct clickhouse_load {
    struct http_client *client;
    struct profile *profile;
    uint32_t horizon;
    ARRAY(struct guest_history) guests;
    ARRAY(uint32_t) planned; /* places among those, of the plan's guests */
    struct query_plan plan;
};

static void clickhouse_load_auto(struct clickhouse_load *query)
{
    ARRAY_RELEASE(&query->guests);
    ARRAY_RELEASE(&query->planned);
    query_plan_release(&query->plan);
}

/* Plans for the wanted guests that have a run in that time. */
static void load_guests(struct clickhouse_load *query)
{
    struct query_plan *plan = &query->plan;
    uint64_t longest = 0;
    AUTO(result_set)
    struct result_set reply = client_select(
        query->client, NULL,
        "SELECT guest, minIf(start_ns, is_pruned), maxIf(end_ns, is_pruned), countIf(is_near),"
        " minIf(day, is_near), maxIf(day, is_near), maxIf(longest, is_near), countIf(sampled > 0)"
        " FROM (SELECT guest, day, minMerge(first_ns) AS start_ns, maxMerge(last_ns) AS end_ns,"
        " maxMerge(longest_ns) AS longest, max(is_sampled) AS sampled, day < %" PRIu32
        " AS is_pruned, NOT is_pruned AND " IN_TIME " AS is_near FROM run_days GROUP BY guest, day"
        ") GROUP BY guest ORDER BY guest",
        query->horizon, plan->until, plan->since);

    plan->days = (struct day_range){UINT32_MAX, 0};
    while (client_next(query->client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        struct guest_history guest = {
            .name = profile_text(query->profile, name),
            .is_wanted = filter_matches(&query->profile->filter->guests, name),
        };

        guest.pruned_since = (int64_t)cursor_u64(&reply.rows);
        guest.pruned_until = (int64_t)cursor_u64(&reply.rows);

        bool is_near = cursor_u64(&reply.rows);
        uint32_t first = cursor_u32(&reply.rows), last = cursor_u32(&reply.rows);
        uint64_t its_longest = cursor_u64(&reply.rows);

        guest.lacks_agent = !cursor_u64(&reply.rows) && !guest.pruned_until;
        if (guest.is_wanted && is_near) {
            plan->days =
                (struct day_range){MIN(plan->days.first, first), MAX(plan->days.last, last)};
            longest = MAX(longest, its_longest);
            intern_add_text(&plan->guest_names, name);
            ARRAY_PUSH(&query->planned, query->guests.count);
        }
        ARRAY_PUSH(&query->guests, guest);
    }
    query_plan_allow_for(plan, longest);
}

static void find_nearest_batches(struct clickhouse_load *query, struct guest_history *guest)
{
    AUTO(buffer) struct buffer name = {0};

    put_text(&name, guest->name);

    AUTO(result_set)
    struct result_set reply = client_select(
        query->client, EXTERNAL_TABLES(GUESTS_TABLE(&name)),
        "SELECT maxIf(end_ns, start_ns < %" PRId64 "), minIf(start_ns, start_ns >= %" PRId64 ")"
        " FROM batch_sums WHERE guest IN guests AND is_sampled = 1 AND day >= %" PRIu32,
        query->plan.since, query->plan.since, query->horizon);

    guest->heard_before = (int64_t)cursor_u64(&reply.rows);
    guest->heard_after = (int64_t)cursor_u64(&reply.rows);
}

bool clickhouse_query(struct store *store, struct profile *profile, struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;
    const struct profile_filter *filter = profile->filter;
    const char *unmigrated = clickhouse_check_migrated(clickhouse_of(store));
    AUTO(clickhouse_load)
    struct clickhouse_load query = {
        .client = client,
        .profile = profile,
        .horizon = clickhouse_horizon(client),
        .plan.since = MAX(filter->since, 0),
        .plan.until = MAX(filter->until ?: INT64_MAX, 0),
    };
    size_t silent = 0;

    if (unmigrated) {
        profile_add_note(profile, "", 0, unmigrated);
        profile->may_lack_samples = true;
    }
    load_guests(&query);
    query_plan_find_groups(&query.plan, client);
    query_plan_shorten(&query.plan, client, profile);
    clickhouse_load_rows(client, &query.plan, profile);
    if (clickhouse_horizon(client) > MAX(query.horizon, query.plan.days.first))
        client_fail(client, "was pruned while it was being read", "try again");
    ARRAY_EACH (group, &query.plan.groups)
        query.guests.items[query.planned.items[group->guest]].was_heard |= group->is_sampled;
    ARRAY_EACH (guest, &query.guests)
        if (guest->is_wanted && !guest->was_heard && !guest->lacks_agent &&
            silent++ < SILENCES_SHOWN)
            find_nearest_batches(&query, guest);
    if (!client_end(client, error))
        return false;
    missing_data_explain(profile, query.guests.items, query.guests.count);
    return profile_check_size(profile, error);
}
