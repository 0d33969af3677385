/* A query reads the headers of its batches, which make the plan, and then has the plan summed. */
#include "common/text.h"
#include "host/clickhouse/overlap.h"
#include "host/clickhouse/sums.h"
#include "host/store/missing_data.h"
#include "report/profile/batch_loader.h"

/* Headers are fetched for so many guests' hours at once, which bounds the server's sort. */
#define GUEST_HOURS_AT_ONCE 1000

struct clickhouse_load {
    struct http_client *client;
    struct profile *profile;
    uint32_t horizon;
    char *in_time; /* a condition on `start_ns` and `end_ns` */

    ARRAY(struct guest_history) guests;
    ARRAY(uint32_t) candidates; /* the wanted guests that have a run in that time */
    struct sum_sources sources;
    struct chunk_plan plan;
    uint64_t sample_count; /* of the batches in the plan */
};

static void clickhouse_load_auto(struct clickhouse_load *query)
{
    free(query->in_time);
    ARRAY_RELEASE(&query->guests);
    ARRAY_RELEASE(&query->candidates);
    ARRAY_EACH (source, &query->sources.list)
        details_free(source->details);
    ARRAY_RELEASE(&query->sources.list);
    intern_release(&query->sources.keys);
    chunk_plan_release(&query->plan);
}

static void load_guests(struct clickhouse_load *query)
{
    struct day_range *days = &query->plan.days;
    AUTO(result_set)
    struct result_set reply = client_select(
        query->client, NULL,
        "SELECT guest, minIf(start_ns, is_pruned), maxIf(end_ns, is_pruned), countIf(is_near),"
        " minIf(day, is_near), maxIf(day, is_near), countIf(sampled > 0) FROM ("
        " SELECT guest, day, minMerge(first_ns) AS start_ns, maxMerge(last_ns) AS end_ns,"
        " max(is_sampled) AS sampled, day < %" PRIu32
        " AS is_pruned, NOT is_pruned AND %s AS is_near FROM runs GROUP BY guest, day"
        ") GROUP BY guest ORDER BY guest",
        query->horizon, query->in_time);

    *days = (struct day_range){UINT32_MAX, 0};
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

        guest.lacks_agent = !cursor_u64(&reply.rows) && !guest.pruned_until;
        if (guest.is_wanted && is_near) {
            *days = (struct day_range){MIN(days->first, first), MAX(days->last, last)};
            ARRAY_PUSH(&query->candidates, query->guests.count);
        }
        ARRAY_PUSH(&query->guests, guest);
    }
}

/* A source is added to the profile with its first batch, so that they come in order of time. */
#define NOT_ADDED UINT32_MAX

static void load_sources(struct clickhouse_load *query, const struct external_table *guests)
{
    AUTO(result_set)
    struct result_set reply =
        client_select(query->client, guests,
                      "SELECT source, any(description) FROM batches PREWHERE " IN_DAYS
                      " AND guest IN guests AND %s GROUP BY source",
                      DAYS(query->plan.days), query->in_time);

    while (client_next(query->client, &reply)) {
        struct content_key key = take_key(&reply.rows);
        AUTO(details) Virtprof__RowDetails *details = details_unpack(take_bytes(&reply.rows), 0);

        if (!details || sources_find(&query->sources, key)) {
            client_damaged(query->client);
            break;
        }
        intern_add(&query->sources.keys, &key, sizeof(key), NULL);
        ARRAY_PUSH(&query->sources.list, (struct sum_source){TAKE(details), NOT_ADDED, 0});
    }
}

/* Lends the details their source's machine and sampling, and adds them. */
static bool add_header(struct profile *profile, struct sum_source *source,
                       Virtprof__RowDetails details, struct batch_header *header, bool *is_wanted)
{
    Virtprof__Batch batch = *details.batch;

    batch.machine = source->details->batch->machine;
    batch.sampling = source->details->batch->sampling;
    details.batch = &batch;
    if (!details_are_sound(&batch, header->start))
        return false;
    *is_wanted = details_add_header(profile, &details, header);
    source->sampling = header->sampling;
    return true;
}

/* Reads a row from its start on, and adds it to `batches` if the samples are wanted. */
static bool load_batch(struct clickhouse_load *query, struct guest_history *guest,
                       struct cursor *row, wanted_batches *batches)
{
    int64_t start = (int64_t)cursor_u64(row);
    struct content_key run = take_key(row);
    uint64_t id = cursor_u64(row), sample_count = cursor_u64(row);
    bool is_sampled = cursor_u32(row), is_wanted;
    struct sum_source *source = sources_find(&query->sources, take_key(row));
    struct cursor packed = take_bytes(row);
    AUTO(details)
    Virtprof__RowDetails *details = virtprof__row_details__unpack(NULL, packed.size, packed.bytes);

    if (!source || !details || !details->batch)
        return false;
    if (source->guest == NOT_ADDED)
        source->guest = details_add_guest(query->profile, guest->name, source->details);

    struct batch_header header = batch_header_of(run.bytes, source->guest, start);

    if (!add_header(query->profile, source, *details, &header, &is_wanted))
        return false;

    int64_t time = start + header.duration / 2;
    struct chunk chunk = {id, slot_at(LEVEL_BATCH, time), time};

    guest->was_heard |= is_sampled;
    if (is_wanted)
        ARRAY_PUSH(batches, (struct wanted_batch){header, chunk, sample_count});
    return true;
}

static void plan_guest(struct clickhouse_load *query, const char *guest_name,
                       wanted_batches *batches)
{
    AUTO(array) chunk_list chunks = {0};

    clickhouse_load_overlaps(query->client, query->plan.days, query->profile, batches);
    ARRAY_EACH (batch, batches) {
        if (batch->sample_count)
            ARRAY_PUSH(&chunks, batch->chunk);
        query->sample_count += batch->sample_count;
    }
    chunk_plan_shorten(&query->plan, &chunks);
    chunk_plan_add(&query->plan, guest_name, &chunks);
}

/* Moves past the guest's name, if the next row is one of that guest's. */
static bool take_name(struct cursor *rows, const char *name)
{
    struct cursor ahead = *rows, found = take_bytes(&ahead);

    if (ahead.failed || found.size != strlen(name) || memcmp(found.bytes, name, found.size) != 0)
        return false;
    *rows = ahead;
    return true;
}

static void load_batches(struct clickhouse_load *query, const uint32_t *candidates, size_t count)
{
    struct http_client *client = query->client;
    AUTO(buffer) struct buffer names = {0};
    AUTO(array) wanted_batches batches = {0};
    const struct external_table *guests = EXTERNAL_TABLES({"guests", "guest String", &names});

    for (size_t i = 0; i < count; i++)
        put_text(&names, query->guests.items[candidates[i]].name);

    AUTO(result_set)
    struct result_set reply = client_select(
        client, guests,
        "SELECT guest, start_ns, run, piece, samples, is_sampled, source, header FROM batches"
        " PREWHERE " IN_DAYS " AND guest IN guests AND %s" ONE_CHUNK_A_BATCH,
        DAYS(query->plan.days), query->in_time);

    load_sources(query, guests); /* afterwards, so that it has the source of every batch */
    chunk_plan_find_rollups(&query->plan, client, &names);
    for (size_t i = 0; i < count; i++) {
        struct guest_history *guest = &query->guests.items[candidates[i]];

        for (batches.count = 0; client_next(client, &reply) && take_name(&reply.rows, guest->name);)
            if (!load_batch(query, guest, &reply.rows, &batches))
                client_damaged(client);
        plan_guest(query, guest->name, &batches);
    }
    if (client_next(client, &reply))
        client_damaged(client);
    if (!client->failed && !profile_check_size(query->profile, &client->failure))
        client->failed = true;
}

static size_t guests_at_once(const struct clickhouse_load *query)
{
    const struct profile_filter *filter = query->profile->filter;
    int64_t since = MAX(filter->since, query->plan.days.first * DAY);
    int64_t until = MIN(filter->until ?: INT64_MAX, (query->plan.days.last + 1) * DAY);

    return MAX(GUEST_HOURS_AT_ONCE / MAX((until - since) / HOUR, 1), 1);
}

static void find_nearest_batches(struct clickhouse_load *query, struct guest_history *guest)
{
    int64_t since = MAX(query->profile->filter->since, 0);
    AUTO(buffer) struct buffer name = {0};

    put_text(&name, guest->name);

    AUTO(result_set)
    struct result_set reply = client_select(
        query->client, EXTERNAL_TABLES({"guests", "guest String", &name}),
        "SELECT maxIf(end_ns, start_ns < %" PRId64 "), minIf(start_ns, start_ns >= %" PRId64 ")"
        " FROM batches WHERE guest IN guests AND is_sampled = 1 AND day >= %" PRIu32,
        since, since, query->horizon);

    guest->heard_before = (int64_t)cursor_u64(&reply.rows);
    guest->heard_after = (int64_t)cursor_u64(&reply.rows);
}

static void load_samples(struct clickhouse_load *query)
{
    uint64_t found =
        clickhouse_load_sums(query->client, &query->plan, &query->sources, query->profile);

    if (clickhouse_horizon(query->client) > MAX(query->horizon, query->plan.days.first))
        client_fail(query->client, "was pruned while it was being read", "try again");
    if (found == query->sample_count)
        return;

    AUTO_FREE char *text = text_format("the store is damaged: it has %" PRIu64
                                       " samples for batches that had %" PRIu64,
                                       found, query->sample_count);

    profile_add_note(query->profile, "", 0, text);
}

bool clickhouse_query(struct store *store, struct profile *profile, struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;
    const struct profile_filter *filter = profile->filter;
    AUTO(clickhouse_load)
    struct clickhouse_load query = {
        .client = client,
        .profile = profile,
        .horizon = clickhouse_horizon(client),
        .in_time =
            text_format("start_ns < %" PRId64 " AND greatest(end_ns, start_ns + 1) > %" PRId64,
                        MAX(filter->until ?: INT64_MAX, 0), MAX(filter->since, 0)),
        .plan.time_step = profile->time_step,
    };
    size_t silent = 0;

    load_guests(&query);
    for (size_t at = 0, count; at < query.candidates.count; at += count) {
        count = MIN(guests_at_once(&query), query.candidates.count - at);
        load_batches(&query, query.candidates.items + at, count);
    }
    load_samples(&query);
    ARRAY_EACH (guest, &query.guests)
        if (guest->is_wanted && !guest->was_heard && !guest->lacks_agent &&
            silent++ < SILENCES_SHOWN)
            find_nearest_batches(&query, guest);
    if (!client_end(client, error))
        return false;
    missing_data_explain(profile, query.guests.items, query.guests.count);
    return profile_check_size(profile, error);
}
