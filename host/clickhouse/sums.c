/*
 * One statement totals each lane, which shows what the filter wants. Another sums the wanted lanes
 * by stack: each lane apart, or in pools if the profile allows. A pool's stacks are then dealt out
 * to its lanes, so that a fleet's answer is as long as its different stacks, however many threads
 * had them. With a filter on stacks, a third statement totals each lane's wanted stacks.
 */
#include "host/clickhouse/sums.h"

#include "common/text.h"
#include "host/clickhouse/stacks.h"

#define NO_LANE UINT32_MAX

/* A row for each stack of the wanted lanes. It takes the arguments of IN_PLAN, and LANE_TABLE. */
#define FROM_STACKS                                                             \
    " FROM sums ARRAY JOIN stacks AS stack, counts AS count, weights AS weight" \
    " PREWHERE " IN_PLAN " AND lane IN lanes"
#define LANE_TABLE(summing)                                    \
    {                                                          \
        "lanes", "lane FixedString(16)", &(summing)->lane_rows \
    }

/* One lane in one step of time. Its count and weight are what it has yet to be dealt. */
struct lane {
    struct profile_sample sample;
    uint32_t next; /* in its pool */
};

struct pool_key {
    struct content_key key;
    uint64_t step_number;
};

struct pool_sum {
    uint32_t pool, stack; /* its place in the stack set */
    struct profile_total total;
};

struct summing {
    struct client *client;
    const struct piece_plan *plan;
    struct profile *profile;
    bool is_pooled;
    char *step_column; /* to follow another column; empty if there is no time step */

    ARRAY(struct lane) lanes;
    struct intern lane_keys; /* numbers those */
    struct buffer lane_rows; /* the same keys, without their steps */
    struct intern pool_keys;
    ARRAY(uint32_t) first_lanes; /* by pool */
    ARRAY(struct pool_sum) sums;
    struct stack_set *stacks;
};

static void summing_auto(struct summing *summing)
{
    free(summing->step_column);
    ARRAY_RELEASE(&summing->lanes);
    intern_release(&summing->lane_keys);
    buffer_release(&summing->lane_rows);
    intern_release(&summing->pool_keys);
    ARRAY_RELEASE(&summing->first_lanes);
    ARRAY_RELEASE(&summing->sums);
    stack_set_free(summing->stacks);
}

struct source *sources_find(const struct sources *sources, struct content_key key)
{
    uint32_t number = intern_find(&sources->keys, &key, sizeof(key));

    return number == INTERN_NONE ? NULL : &sources->list.items[number];
}

static struct pool_key take_pool_key(const struct summing *summing, struct cursor *row)
{
    struct content_key key = take_key(row);

    return (struct pool_key){key, *summing->step_column ? cursor_u64(row) : 0};
}

uint32_t take_thread(struct profile *profile, uint32_t guest, struct cursor *row)
{
    Virtprof__RowThread thread = VIRTPROF__ROW_THREAD__INIT;
    AUTO_FREE char *process_name = thread.process_name = take_text(row);
    AUTO_FREE char *thread_name = thread.thread_name = take_text(row);

    thread.pid = cursor_u32(row);
    thread.tid = cursor_u32(row);
    thread.process_start = cursor_u64(row);
    return details_add_thread(profile, guest, &thread);
}

static void add_lane(struct summing *summing, struct pool_key key, struct content_key pool_key,
                     struct profile_sample sample)
{
    struct profile *profile = summing->profile;
    bool is_new;

    /* Offered all the same, so that an empty report can say what the filter turned away. */
    if (profile->processes.items[profile->threads.items[sample.thread].process].rejection) {
        profile_add_sample(profile, sample);
        return;
    }
    intern_add(&summing->lane_keys, &key, sizeof(key), NULL);
    put_key(&summing->lane_rows, key.key);
    if (summing->is_pooled)
        key.key = pool_key;

    uint32_t pool = intern_add(&summing->pool_keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&summing->first_lanes, NO_LANE);
    ARRAY_PUSH(&summing->lanes, (struct lane){sample, summing->first_lanes.items[pool]});
    summing->first_lanes.items[pool] = summing->lanes.count - 1;
}

static uint64_t load_lanes(struct summing *summing, const struct sources *sources)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        summing->client, ATTACH(PLAN_TABLES(summing->plan)),
        "SELECT lane%s, any(pool), any(source), any(process_name), any(thread_name), any(pid),"
        " any(tid), any(process_start), any(kind), min(time_ns), sum(total_count), "
        "sum(total_weight)"
        " FROM sums PREWHERE " IN_PLAN " GROUP BY lane%s"
        " ORDER BY any(guest), min(time_ns), any(pid), any(tid)",
        summing->step_column, DAYS(summing->plan->days), summing->step_column);
    struct cursor *row = &reply.rows;
    uint64_t count = 0;

    while (client_next(summing->client, &reply)) {
        struct pool_key key = take_pool_key(summing, row);
        struct content_key pool_key = take_key(row);
        const struct source *source = sources_find(sources, take_key(row));

        if (!source) {
            client_damaged(summing->client);
            break;
        }

        struct profile_sample sample = {.thread = take_thread(summing->profile, source->guest, row),
                                        .sampling = source->sampling};
        uint32_t kind = cursor_u32(row);

        sample.kind = MIN(kind, SAMPLE_KINDS);
        sample.time = (int64_t)cursor_u64(row);
        sample.count = cursor_u64(row);
        sample.weight = cursor_u64(row);
        count += sample.count;
        add_lane(summing, key, pool_key, sample);
    }
    return count;
}

static void load_pools(struct summing *summing)
{
    const char *column = summing->is_pooled ? "pool" : "lane";
    AUTO(result_set)
    struct result_set reply = client_select(
        summing->client, ATTACH(PLAN_TABLES(summing->plan), LANE_TABLE(summing)),
        "SELECT %s%s, stack, sum(count), sum(weight)" FROM_STACKS " GROUP BY %s%s, stack", column,
        summing->step_column, DAYS(summing->plan->days), column, summing->step_column);

    while (client_next(summing->client, &reply)) {
        struct pool_key key = take_pool_key(summing, &reply.rows);
        struct pool_sum sum = {.pool = intern_find(&summing->pool_keys, &key, sizeof(key)),
                               .stack = stack_set_want(summing->stacks, take_key(&reply.rows))};

        sum.total.count = cursor_u64(&reply.rows);
        sum.total.weight = cursor_u64(&reply.rows);
        if (sum.pool == INTERN_NONE)
            client_damaged(summing->client);
        ARRAY_PUSH(&summing->sums, sum);
    }
}

static bool is_wanted(struct summing *summing, uint32_t place)
{
    uint32_t stack = stack_set_number(summing->stacks, place);

    return !summing->profile->stacks.items[stack].rejection;
}

/* Names are matched here, demangled, so the server is given the stacks that passed. */
static void narrow_lanes(struct summing *summing)
{
    AUTO(buffer) struct buffer wanted = {0};

    ARRAY_EACH (sum, &summing->sums)
        if (is_wanted(summing, sum->stack))
            put_key(&wanted, stack_set_key(summing->stacks, sum->stack));
    if (!wanted.size)
        return;

    AUTO(result_set)
    struct result_set reply =
        client_select(summing->client,
                      ATTACH(PLAN_TABLES(summing->plan), LANE_TABLE(summing),
                             {"wanted", "stack FixedString(16)", &wanted}),
                      "SELECT lane%s, sum(count), sum(weight)" FROM_STACKS
                      " WHERE stack IN wanted GROUP BY lane%s",
                      summing->step_column, DAYS(summing->plan->days), summing->step_column);

    ARRAY_EACH (lane, &summing->lanes)
        lane->sample.count = lane->sample.weight = 0;
    while (client_next(summing->client, &reply)) {
        struct pool_key key = take_pool_key(summing, &reply.rows);
        uint32_t lane = intern_find(&summing->lane_keys, &key, sizeof(key));

        if (lane == INTERN_NONE) {
            client_damaged(summing->client);
            return;
        }
        summing->lanes.items[lane].sample.count = cursor_u64(&reply.rows);
        summing->lanes.items[lane].sample.weight = cursor_u64(&reply.rows);
    }
}

/* Fills the pool's lanes one after another. The last takes whatever is left. */
static void deal(struct summing *summing, struct pool_sum sum)
{
    uint32_t stack = stack_set_number(summing->stacks, sum.stack);
    uint32_t *first = &summing->first_lanes.items[sum.pool];
    bool is_only_counted = !is_wanted(summing, sum.stack); /* so it is in no lane's total */

    for (uint32_t *link = first; sum.total.count || sum.total.weight;) {
        struct lane *lane = &summing->lanes.items[*link];
        struct profile_sample share = lane->sample;
        bool is_last = lane->next == NO_LANE || is_only_counted;

        share.stack = stack;
        share.count = is_last ? sum.total.count : MIN(share.count, sum.total.count);
        share.weight = is_last ? sum.total.weight : MIN(share.weight, sum.total.weight);
        if (share.count || share.weight)
            profile_add_sample(summing->profile, share);
        if (is_last)
            return;
        sum.total.count -= share.count;
        sum.total.weight -= share.weight;
        lane->sample.count -= share.count;
        lane->sample.weight -= share.weight;
        if (!lane->sample.count && !lane->sample.weight)
            *link = lane->next;
        else
            link = &lane->next;
    }
}

uint64_t clickhouse_load_sums(struct client *client, const struct piece_plan *plan,
                              const struct sources *sources, struct profile *profile)
{
    const struct filter *filter = profile->filter;
    AUTO(summing)
    struct summing summing = {
        .client = client,
        .plan = plan,
        .profile = profile,
        .is_pooled = profile->pools_stacks,
        .step_column = plan->time_step
                           ? text_format(", intDiv(time_ns, %" PRId64 ")", plan->time_step)
                           : text_copy(""),
        .stacks = stack_set_new(profile),
    };
    uint64_t count = plan->piece_rows.size ? load_lanes(&summing, sources) : 0;

    if (summing.lanes.count)
        load_pools(&summing);
    stack_set_fetch(summing.stacks, client, plan->days);
    if (summing.is_pooled && (filter->modules.count || filter->functions.count) && !client->failed)
        narrow_lanes(&summing);
    for (size_t i = 0; i < summing.sums.count && !client->failed; i++) {
        deal(&summing, summing.sums.items[i]);
        if (i % UINT16_MAX == 0 && !profile_check_size(profile, &client->failure))
            client->failed = true;
    }
    return count;
}
