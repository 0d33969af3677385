/*
 * Letting go of whole days. First the horizon moves, so that no reader sees a part of one.
 *
 * A day holds the batches of every host. So each collector registers its limits, and a day goes
 * only when the limits of all let it, and every host with batches in it has a collector there.
 */
#include "common/text.h"
#include "host/clickhouse/clickhouse_store.h"

#include <stdio.h>

#define PRUNING_INTERVAL MINUTE
#define REGISTRATION_INTERVAL HOUR
#define MIGRATION_SLICE SECOND /* for which acknowledgements wait */
/* A collector is forgotten once another on its host has been running without it for so long. */
#define SUCCESSION_TIME DAY
/* Days for which `run_days` outlasts the rest, so that reports can say what was pruned. */
#define RUNS_GRACE 30

struct partition {
    size_t server;
    const char *table;
    uint32_t day;
    char id[24];
    uint64_t size;
};

typedef ARRAY(struct partition) partition_list;

struct registration {
    char *host;
    int64_t seen, retain;
    uint64_t size;
};

struct fleet {
    ARRAY(struct registration) collectors;
    int64_t now; /* the server's */
};

static void fleet_auto(struct fleet *fleet)
{
    ARRAY_EACH (collector, &fleet->collectors)
        free(collector->host);
    ARRAY_RELEASE(&fleet->collectors);
}

static int64_t read_server_clock(struct http_client *client)
{
    AUTO(result_set)
    struct result_set reply = client_select(client, NULL, "SELECT toUInt32(now())");

    return cursor_u32(&reply.rows) * SECOND;
}

static void register_collector(struct http_client *client, const struct store_limits *limits)
{
    AUTO(buffer) struct buffer row = {0};
    int64_t now = read_server_clock(client);
    /* That clock gives whole seconds, and a restart within one must still come last. */
    int64_t latest = (int64_t)client_number(
        client, NULL, "SELECT max(seen_ns) FROM collectors WHERE seen_ns < %" PRId64, now + SECOND);

    put_text(&row, limits->host);
    put_text(&row, limits->state);
    put_u64(&row, MAX(now, latest + 1));
    put_u64(&row, limits->retain);
    put_u64(&row, limits->size);
    client_insert(client, "collectors", &row);
}

static struct fleet load_fleet(struct http_client *client)
{
    struct fleet fleet = {.now = read_server_clock(client)};
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT host, max(seen_ns) AS seen, argMax(retain_ns, seen_ns), argMax(max_size, seen_ns)"
        " FROM collectors WHERE seen_ns < %" PRId64
        " GROUP BY host, state ORDER BY host, seen DESC",
        fleet.now + DAY);             /* not what was written while the server's clock was ahead */
    struct registration latest = {0}; /* of a host */

    while (client_next(client, &reply)) {
        struct registration collector = {.host = take_text(&reply.rows)};

        collector.seen = (int64_t)cursor_u64(&reply.rows);
        collector.retain = (int64_t)cursor_u64(&reply.rows);
        collector.size = cursor_u64(&reply.rows);
        if (!latest.host || !text_equal(latest.host, collector.host))
            latest = collector;
        if (latest.seen - collector.seen < SUCCESSION_TIME)
            ARRAY_PUSH(&fleet.collectors, collector);
        else
            free(collector.host);
    }
    return fleet;
}

static uint32_t horizon_by_age(int64_t retain, int64_t now)
{
    return retain ? MAX(now - retain, 0) / DAY : 0;
}

/* A collector that has stopped has no say once all that it can have stored has expired. */
static bool has_a_say(const struct registration *collector, int64_t now)
{
    return horizon_by_age(collector->retain, now) * DAY <= collector->seen + REGISTRATION_INTERVAL;
}

static const char *const daily_tables[] = {"pooled_sums", "rollup_sums", "batch_sums",
                                           "dictionaries", "run_days"};

static void list_partitions(struct http_client *client, partition_list *partitions)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT replaceOne(table, '_local', ''), partition_id, sum(bytes_on_disk)"
        " FROM system.parts WHERE database = '%s' AND active GROUP BY table, partition_id",
        client->address.database);

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        AUTO_FREE char *id = take_text(&reply.rows);
        struct partition partition = {client->server, .day = strtoul(id, NULL, 10),
                                      .size = cursor_u64(&reply.rows)};

        snprintf(partition.id, sizeof(partition.id), "%.*s", (int)strspn(id, "0123456789-"), id);
        TABLE_EACH (table, daily_tables) {
            partition.table = *table;
            if (text_equal(name, *table))
                ARRAY_PUSH(partitions, partition);
        }
    }
}

static int latest_first(const void *one, const void *other)
{
    return COMPARE(((const struct partition *)other)->day, ((const struct partition *)one)->day);
}

/* The partitions come latest first. Today stays, whatever its size. */
static uint32_t choose_horizon(int64_t retain, uint64_t cap, int64_t now,
                               const partition_list *partitions)
{
    uint32_t by_age = horizon_by_age(retain, now), today = now / DAY;
    uint64_t size = 0;

    ARRAY_EACH (partition, partitions) {
        size += partition->size;
        if (cap && size > cap)
            return MAX(by_age, MIN(partition->day + 1, today));
    }
    return by_age;
}

/* A horizon that this collector would like, as others hold it back. */
struct proposal {
    uint32_t horizon;
    struct store_pruning *result;
};

static void keep_from(struct proposal *proposal, uint32_t day, const char *host)
{
    if (day >= proposal->horizon)
        return;
    proposal->horizon = day;
    snprintf(proposal->result->kept_for, sizeof(proposal->result->kept_for), "%s", host);
}

static bool is_registered(const struct fleet *fleet, const char *host)
{
    ARRAY_EACH (collector, &fleet->collectors)
        if (text_equal(collector->host, host))
            return true;
    return false;
}

/* Collectors of 0.1.0 did not register, and an import may name any host, or none. */
static void keep_for_unregistered(struct http_client *client, const struct fleet *fleet,
                                  uint32_t from, struct proposal *proposal)
{
    if (proposal->horizon <= from)
        return;

    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL, "SELECT min(day), host FROM run_days WHERE " IN_DAYS " GROUP BY host", from,
        proposal->horizon - 1);

    while (client_next(client, &reply)) {
        uint32_t day = cursor_u32(&reply.rows);
        AUTO_FREE char *host = take_text(&reply.rows);

        if (*host && !is_registered(fleet, host))
            keep_from(proposal, day, host);
    }
}

static void move_horizon(struct http_client *client, uint32_t from, uint32_t to,
                         struct pruned_batches *passed)
{
    if (to <= from)
        return;

    AUTO(result_set)
    struct result_set reply =
        client_select(client, NULL,
                      "SELECT uniqExact(guest, run, number - back), max(end_ns) FROM batch_sums"
                      " ARRAY JOIN range(greatest(thinned, 1)) AS back WHERE " IN_DAYS,
                      from, to - 1);

    client_execute(client, NULL,
                   "INSERT INTO virtprof SELECT max(version), toUInt32(%" PRIu32 ") FROM virtprof",
                   to);
    if (client->failed)
        return;
    passed->count = cursor_u64(&reply.rows);
    passed->end = (int64_t)cursor_u64(&reply.rows);
}

/* Returns the new horizon. */
static uint32_t advance_horizon(struct http_client *client, const struct store_limits *limits,
                                const partition_list *partitions, struct store_pruning *result)
{
    AUTO(fleet) struct fleet fleet = load_fleet(client);
    /* A horizon never moves back, so both clocks must agree that a day is old. */
    int64_t now = MIN(limits->now, fleet.now);
    uint32_t from = clickhouse_horizon(client), first_day = UINT32_MAX;
    struct proposal proposal = {choose_horizon(limits->retain, limits->size, now, partitions),
                                result};
    uint32_t own = proposal.horizon;

    ARRAY_EACH (collector, &fleet.collectors)
        if (has_a_say(collector, now))
            keep_from(&proposal,
                      choose_horizon(collector->retain, collector->size, now, partitions),
                      collector->host);
    keep_for_unregistered(client, &fleet, from, &proposal);

    uint32_t to = MAX(from, proposal.horizon);
    uint32_t expired = MIN(MAX(from, horizon_by_age(limits->retain, now)), to);

    ARRAY_EACH (partition, partitions)
        if (partition->day >= to)
            first_day = MIN(first_day, partition->day);
    if (first_day >= own)
        *result->kept_for = '\0';
    move_horizon(client, from, expired, &result->for_age);
    move_horizon(client, expired, to, &result->for_size);
    return to;
}

static void prune(struct http_client *client, const struct store_limits *limits,
                  struct store_pruning *result)
{
    AUTO(array) partition_list partitions = {0};

    EACH_SERVER(client)
    list_partitions(client, &partitions);
    ARRAY_SORT(&partitions, latest_first);

    uint32_t horizon = advance_horizon(client, limits, &partitions, result);

    EACH_SERVER(client)
    {
        ARRAY_EACH (partition, &partitions) {
            uint32_t grace = text_equal(partition->table, "run_days") ? RUNS_GRACE : 0;

            if (partition->server != client->server)
                continue;
            if (partition->day + grace >= horizon)
                result->size += partition->size;
            else
                client_execute(client, NULL, "ALTER TABLE %s%s DROP PARTITION ID '%s'",
                               partition->table, client->address.cluster ? "_local" : "",
                               partition->id);
        }
    }
}

/* No day can be pruned for one guest alone, so each may add no more to a day than its share. */
static void set_quota(struct clickhouse_store *store, uint64_t cap, uint64_t size)
{
    struct http_client *client = &store->client;
    uint64_t guests =
        cap ? client_number(client, NULL,
                            "SELECT uniqExact(guest) FROM run_days WHERE day >= %" PRIu32,
                            clickhouse_horizon(client))
            : 0;

    if (client->failed)
        return;
    store->quota.cap = cap;
    store->quota.share = cap / MAX(guests, 1);
    store->quota.store_size = size;
}

/* A collector calls this every few seconds, so it also does what need not wait for a commit. */
bool clickhouse_prune(struct store *base, const struct store_limits *limits,
                      struct store_pruning *pruning, struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);
    struct http_client *client = &store->client;
    int64_t now = clock_monotonic();

    rollup_make_due(store);
    if (now >= store->next_registration) {
        register_collector(client, limits);
        store->next_registration = client->failed ? now : now + REGISTRATION_INTERVAL;
    }
    /* Until that is done, it is not known whose batches a day has. */
    if (store->has_old_tables)
        clickhouse_migrate(store, clock_monotonic() + MIGRATION_SLICE);
    if (store->has_old_tables || now < store->next_pruning) {
        *pruning = store->last_pruning;
        pruning->for_age = pruning->for_size = (struct pruned_batches){0};
        return client_end(client, error);
    }
    store->next_pruning = now + PRUNING_INTERVAL;
    if (!store->has_sought_rollups)
        rollup_note_missing(store, limits->host);
    store->has_sought_rollups |= !client->failed;
    prune(client, limits, pruning);
    set_quota(store, limits->size, pruning->size);
    if (!client->failed)
        store->last_pruning = *pruning;
    return client_end(client, error);
}

bool clickhouse_find_expiry(struct store *store, int64_t *expiry, struct error *error)
{
    struct http_client *client = &clickhouse_of(store)->client;
    AUTO(fleet) struct fleet fleet = load_fleet(client);
    uint32_t agreed = UINT32_MAX;

    ARRAY_EACH (collector, &fleet.collectors)
        if (has_a_say(collector, fleet.now))
            agreed = MIN(agreed, horizon_by_age(collector->retain, fleet.now));
    *expiry = MAX(agreed == UINT32_MAX ? 0 : agreed, clickhouse_horizon(client)) * DAY;
    return client_end(client, error);
}
