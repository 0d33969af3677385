/*
 * One statement totals each series, which shows what the filter wants. Another sums the wanted
 * series by stack: each series apart, or in groups if the profile allows. A group's stacks are then
 * dealt out to its series, so that a fleet's answer is as long as its different stacks, however
 * many threads had them. With a filter on stacks, a third statement totals each series's wanted
 * stacks.
 */
#include "host/clickhouse/sums.h"

#include "common/text.h"
#include "host/clickhouse/stacks.h"

#define NO_SERIES UINT32_MAX

/* A row for each stack of the wanted series. It takes the arguments of IN_PLAN, and SERIES_TABLE.
 */
#define FROM_STACKS                                                             \
    " FROM sums ARRAY JOIN stacks AS stack, counts AS count, weights AS weight" \
    " PREWHERE " IN_PLAN " AND lane IN lanes"
#define SERIES_TABLE(summing)                                    \
    {                                                            \
        "lanes", "lane FixedString(16)", &(summing)->series_rows \
    }

/* One series in one step of time. Its count and weight are what it has yet to be dealt. */
struct series {
    struct profile_sample sample;
    uint32_t next; /* in its group */
};

struct group_key {
    struct content_key key;
    uint64_t step_number;
};

struct group_sum {
    uint32_t group, stack; /* its place in the stack set */
    struct profile_total total;
};

struct summing {
    struct http_client *client;
    const struct chunk_plan *plan;
    struct profile *profile;
    bool is_pooled;
    char *step_column; /* to follow another column; empty if there is no time step */

    ARRAY(struct series) series_list;
    struct intern series_keys; /* numbers those */
    struct buffer series_rows; /* the same keys, without their steps */
    struct intern group_keys;
    ARRAY(uint32_t) first_series; /* by group */
    ARRAY(struct group_sum) sums;
    struct stack_set *stacks;
};

static void summing_auto(struct summing *summing)
{
    free(summing->step_column);
    ARRAY_RELEASE(&summing->series_list);
    intern_release(&summing->series_keys);
    buffer_release(&summing->series_rows);
    intern_release(&summing->group_keys);
    ARRAY_RELEASE(&summing->first_series);
    ARRAY_RELEASE(&summing->sums);
    stack_set_free(summing->stacks);
}

struct sum_source *sources_find(const struct sum_sources *sources, struct content_key key)
{
    uint32_t number = intern_find(&sources->keys, &key, sizeof(key));

    return number == INTERN_NONE ? NULL : &sources->list.items[number];
}

static struct group_key take_group_key(const struct summing *summing, struct cursor *row)
{
    struct content_key key = take_key(row);

    return (struct group_key){key, *summing->step_column ? cursor_u64(row) : 0};
}

char *series_columns(const struct http_client *client, const char *function)
{
    static const char *const names[] = {"process_name", "thread_name",   "pid",
                                        "tid",          "process_start", "kind"};
    AUTO_FREE char *added = clickhouse_added_columns(client, "sums", function);
    struct buffer columns = {0};

    TABLE_EACH (name, names)
        buffer_printf(&columns, "%s%s(%s)", columns.size ? ", " : "", function, *name);
    buffer_printf(&columns, "%s", added);
    return buffer_text(&columns);
}

void take_series(struct profile *profile, uint32_t guest, struct cursor *row,
                 struct profile_sample *sample)
{
    Virtprof__RowThread thread = VIRTPROF__ROW_THREAD__INIT;
    AUTO_FREE char *process_name = thread.process_name = take_text(row);
    AUTO_FREE char *thread_name = thread.thread_name = take_text(row);

    thread.pid = cursor_u32(row);
    thread.tid = cursor_u32(row);
    thread.process_start = cursor_u64(row);
    profile_set_kind(profile, sample, cursor_u32(row));

    AUTO_FREE char *labels = take_text(row);
    AUTO_FREE char *attributes = take_text(row);

    sample->thread = details_add_thread(profile, guest, 0, &thread, labels, attributes);
}

static void add_series(struct summing *summing, struct group_key key, struct content_key group_key,
                       struct profile_sample sample)
{
    struct profile *profile = summing->profile;
    bool is_new;

    /* Offered all the same, so that an empty report can say what the filter turned away. */
    if (profile->threads.items[sample.thread].rejection) {
        profile_add_sample(profile, sample);
        return;
    }
    intern_add(&summing->series_keys, &key, sizeof(key), NULL);
    put_key(&summing->series_rows, key.key);
    if (summing->is_pooled)
        key.key = group_key;

    uint32_t group = intern_add(&summing->group_keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&summing->first_series, NO_SERIES);
    ARRAY_PUSH(&summing->series_list, (struct series){sample, summing->first_series.items[group]});
    summing->first_series.items[group] = summing->series_list.count - 1;
}

static uint64_t load_series(struct summing *summing, const struct sum_sources *sources)
{
    AUTO_FREE char *columns = series_columns(summing->client, "any");
    AUTO(result_set)
    struct result_set reply = client_select(
        summing->client, EXTERNAL_TABLES(PLAN_TABLES(summing->plan)),
        "SELECT lane%s, any(pool), any(source), %s, min(time_ns), sum(total_count),"
        " sum(total_weight)"
        " FROM sums PREWHERE " IN_PLAN " GROUP BY lane%s"
        " ORDER BY any(guest), min(time_ns), any(pid), any(tid)",
        summing->step_column, columns, DAYS(summing->plan->days), summing->step_column);
    struct cursor *row = &reply.rows;
    uint64_t count = 0;

    while (client_next(summing->client, &reply)) {
        struct group_key key = take_group_key(summing, row);
        struct content_key group_key = take_key(row);
        const struct sum_source *source = sources_find(sources, take_key(row));

        if (!source) {
            client_damaged(summing->client);
            break;
        }

        struct profile_sample sample = {.sampling = source->sampling};

        take_series(summing->profile, source->guest, row, &sample);
        sample.time = (int64_t)cursor_u64(row);
        sample.count = cursor_u64(row);
        sample.weight = cursor_u64(row);
        count += sample.count;
        add_series(summing, key, group_key, sample);
    }
    return count;
}

static void load_groups(struct summing *summing)
{
    const char *column = summing->is_pooled ? "pool" : "lane";
    AUTO(result_set)
    struct result_set reply = client_select(
        summing->client, EXTERNAL_TABLES(PLAN_TABLES(summing->plan), SERIES_TABLE(summing)),
        "SELECT %s%s, stack, sum(count), sum(weight)" FROM_STACKS " GROUP BY %s%s, stack", column,
        summing->step_column, DAYS(summing->plan->days), column, summing->step_column);

    while (client_next(summing->client, &reply)) {
        struct group_key key = take_group_key(summing, &reply.rows);
        struct group_sum sum = {.group = intern_find(&summing->group_keys, &key, sizeof(key)),
                                .stack = stack_set_want(summing->stacks, take_key(&reply.rows))};

        sum.total.count = cursor_u64(&reply.rows);
        sum.total.weight = cursor_u64(&reply.rows);
        if (sum.group == INTERN_NONE)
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
static void narrow_series(struct summing *summing)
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
                      EXTERNAL_TABLES(PLAN_TABLES(summing->plan), SERIES_TABLE(summing),
                                      {"wanted", "stack FixedString(16)", &wanted}),
                      "SELECT lane%s, sum(count), sum(weight)" FROM_STACKS
                      " WHERE stack IN wanted GROUP BY lane%s",
                      summing->step_column, DAYS(summing->plan->days), summing->step_column);

    ARRAY_EACH (series, &summing->series_list)
        series->sample.count = series->sample.weight = 0;
    while (client_next(summing->client, &reply)) {
        struct group_key key = take_group_key(summing, &reply.rows);
        uint32_t series = intern_find(&summing->series_keys, &key, sizeof(key));

        if (series == INTERN_NONE) {
            client_damaged(summing->client);
            return;
        }
        summing->series_list.items[series].sample.count = cursor_u64(&reply.rows);
        summing->series_list.items[series].sample.weight = cursor_u64(&reply.rows);
    }
}

/* Fills the group's series one after another. The last takes whatever is left. */
static void distribute(struct summing *summing, struct group_sum sum)
{
    uint32_t stack = stack_set_number(summing->stacks, sum.stack);
    uint32_t *first = &summing->first_series.items[sum.group];
    bool is_only_counted = !is_wanted(summing, sum.stack); /* so it is in no series's total */

    for (uint32_t *link = first; sum.total.count || sum.total.weight;) {
        struct series *series = &summing->series_list.items[*link];
        struct profile_sample share = series->sample;
        bool is_last = series->next == NO_SERIES || is_only_counted;

        share.stack = stack;
        share.count = is_last ? sum.total.count : MIN(share.count, sum.total.count);
        share.weight = is_last ? sum.total.weight : MIN(share.weight, sum.total.weight);
        if (share.count || share.weight)
            profile_add_sample(summing->profile, share);
        if (is_last)
            return;
        sum.total.count -= share.count;
        sum.total.weight -= share.weight;
        series->sample.count -= share.count;
        series->sample.weight -= share.weight;
        if (!series->sample.count && !series->sample.weight)
            *link = series->next;
        else
            link = &series->next;
    }
}

uint64_t clickhouse_load_sums(struct http_client *client, const struct chunk_plan *plan,
                              const struct sum_sources *sources, struct profile *profile)
{
    const struct profile_filter *filter = profile->filter;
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
    uint64_t count = plan->chunk_rows.size ? load_series(&summing, sources) : 0;

    if (summing.series_list.count)
        load_groups(&summing);
    stack_set_fetch(summing.stacks, client, plan->days);
    if (summing.is_pooled && filter_judges_stacks(filter) && !client->failed)
        narrow_series(&summing);
    for (size_t i = 0; i < summing.sums.count && !client->failed; i++) {
        distribute(&summing, summing.sums.items[i]);
        if (i % UINT16_MAX == 0 && !profile_check_size(profile, &client->failure))
            client->failed = true;
    }
    return count;
}
