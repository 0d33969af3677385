/* Letting go of whole days. First the horizon moves, so that no reader sees a part of one. */
#include "common/text.h"
#include "host/store/clickhouse.h"

#define PRUNING_INTERVAL MINUTE
/* Days for which `runs` outlasts the rest, so that reports can say what was pruned. */
#define RUNS_GRACE 30

struct partition {
    size_t server;
    const char *table;
    uint32_t day;
    uint64_t size;
};

typedef ARRAY(struct partition) partition_list;

static const char *const daily_tables[] = {"batches", "rollups", "sums",
                                           "stacks",  "symbols", "runs"};

static void list_partitions(struct client *client, partition_list *partitions)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL,
        "SELECT replaceOne(table, '_local', ''), toUInt32OrZero(partition), sum(bytes_on_disk)"
        " FROM system.parts WHERE database = '%s' AND active GROUP BY table, partition",
        client->address.database);

    while (client_next(client, &reply)) {
        AUTO_FREE char *name = take_text(&reply.rows);
        uint32_t day = cursor_u32(&reply.rows);
        uint64_t size = cursor_u64(&reply.rows);

        TABLE_EACH (table, daily_tables)
            if (text_equal(name, *table))
                ARRAY_PUSH(partitions, (struct partition){client->server, *table, day, size});
    }
}

static int latest_first(const void *one, const void *other)
{
    return COMPARE(((const struct partition *)other)->day, ((const struct partition *)one)->day);
}

/* Today stays, whatever its size. */
static uint32_t choose_horizon(const struct store_limits *limits, partition_list *partitions)
{
    uint32_t by_age = MAX(limits->keep_since, 0) / DAY, today = clock_wall() / DAY;
    uint64_t size = 0;

    ARRAY_SORT(partitions, latest_first);
    ARRAY_EACH (partition, partitions) {
        size += partition->size;
        if (limits->size && size > limits->size)
            return MAX(by_age, MIN(partition->day + 1, today));
    }
    return by_age;
}

/* Returns how many batches it passed. */
static uint64_t move_horizon(struct client *client, uint32_t from, uint32_t to)
{
    AUTO(result_set)
    struct result_set reply = client_select(
        client, NULL, "SELECT uniqExact(guest, run, number) FROM batches WHERE " IN_DAYS, from,
        to - 1);

    client_execute(client, NULL,
                   "INSERT INTO virtprof SELECT max(version), toUInt32(%" PRIu32 ") FROM virtprof",
                   to);
    return cursor_u64(&reply.rows);
}

static void prune(struct clickhouse_store *store, const struct store_limits *limits,
                  uint64_t *batches)
{
    struct client *client = &store->client;
    AUTO(array) partition_list partitions = {0};
    uint32_t horizon = clickhouse_horizon(client);

    for (client->server = 0; client->server < client->address.servers.count; client->server++)
        list_partitions(client, &partitions);
    client->server = 0;

    uint32_t wanted = choose_horizon(limits, &partitions);

    if (wanted > horizon)
        *batches = move_horizon(client, horizon, wanted);
    store->size = 0;
    ARRAY_EACH (partition, &partitions) {
        uint32_t grace = text_equal(partition->table, "runs") ? RUNS_GRACE : 0;

        client->server = partition->server;
        if (partition->day + grace >= MAX(horizon, wanted))
            store->size += partition->size;
        else
            client_execute(client, NULL, "ALTER TABLE %s%s DROP PARTITION %" PRIu32,
                           partition->table, client->address.cluster ? "_local" : "",
                           partition->day);
    }
    client->server = 0;
}

bool clickhouse_prune(struct store *base, const struct store_limits *limits,
                      struct store_pruning *pruning, struct error *error)
{
    struct clickhouse_store *store = clickhouse_of(base);

    if (clock_monotonic() >= store->next_pruning) {
        store->next_pruning = clock_monotonic() + PRUNING_INTERVAL;
        prune(store, limits, &pruning->batches);
    }
    pruning->size = store->size;
    return client_end(&store->client, error);
}
