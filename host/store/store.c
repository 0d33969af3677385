#include "common/text.h"
#include "host/store/backend.h"
#include "host/store/row_details.h"
#include "host/store/store_location.h"
#include "report/profile/gaps.h"
#include "report/profile/timestamp.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define KINDS_OF_STORE "give --store a folder, or clickhouse://HOST:PORT/DATABASE"

static const struct {
    const char *scheme; /* what comes before "://" */
    const struct store_backend *backend;
} kinds[] = {
    {"", &sqlite_backend},
    {"clickhouse", &clickhouse_backend},
    {"clickhouses", &clickhouse_backend},
};

const char *store_location(const char *given)
{
    const char *preset = getenv("VIRTPROF_STORE");

    if (given)
        return given;
    return preset && *preset ? preset : STORE_DEFAULT_LOCATION;
}

const char *store_at_hand(void)
{
    const char *preset = store_location(NULL);

    return text_equal(preset, STORE_DEFAULT_LOCATION) && access(preset, F_OK) != 0 ? NULL : preset;
}

struct store *store_open(const char *location, enum store_access access, struct error *error)
{
    const char *separator = strstr(location, "://");
    AUTO_FREE char *scheme = duplicate(location, separator ? separator - location : 0);

    if (!store_location_check(location, error))
        return NULL;
    if (!*location) {
        error_usage(error, "the store's name is empty");
        error_remedy(error, KINDS_OF_STORE);
        return NULL;
    }
    TABLE_EACH (kind, kinds)
        if (text_equal(scheme, kind->scheme))
            return kind->backend->open(location, access, error);

    /* The rest is not quoted, as it may hold a password. */
    error_usage(error, "'%s://' is not a kind of store that this virtprof knows", scheme);
    error_remedy(error, KINDS_OF_STORE);
    return NULL;
}

void store_free(struct store *store)
{
    if (store)
        store->backend->close(store);
}

void store_set_min_free(struct store *store, uint64_t size)
{
    store->min_free = size;
}

bool store_append(struct store *store, struct row *const *rows, size_t count, struct error *error)
{
    return store->backend->append(store, rows, count, error);
}

int64_t store_commit_interval(const struct store *store)
{
    return store->commit_interval;
}

bool store_settle(struct store *store, struct error *error)
{
    return !store->backend->settle || store->backend->settle(store, error);
}

bool store_export(struct store *store, row_taker *take, void *context, struct error *error)
{
    if (!store->backend->export)
        return error_usage(error, "only a store that is a folder can be imported");
    return store->backend->export(store, take, context, error);
}

bool store_find_run(struct store *store, const char *guest, const uint8_t *run_id, uint64_t first,
                    uint64_t last, struct store_run *run, struct error *error)
{
    return store->backend->find_run(store, guest, run_id, first, last, run, error);
}

bool store_find_guests(struct store *store, const uint8_t *run_id, struct intern *names,
                       struct error *error)
{
    return store->backend->find_guests(store, run_id, names, error);
}

/* Whatever else was given up is only missing from the answer, and a note says so. */
static bool check_thinned(const struct profile *profile, struct error *error)
{
    const char *wanted = profile->filter->pids.count      ? "choose by --pid"
                         : profile->filter->threads.count ? "choose by --thread"
                         : profile->keeps_batches         ? "write a recording"
                                                          : NULL;

    if (!wanted || !profile->thinned_end)
        return true;
    error_set(error,
              "cannot %s: the samples up to %s are thinned, and have no PIDs, threads or batches",
              wanted, timestamp_text(profile->thinned_end).text);
    error_remedy(error, "give a later --since, or %s",
                 profile->keeps_batches ? "another format" : "choose by --name or --service");
    error->code = ENODATA;
    return false;
}

bool store_query(struct store *store, struct profile *profile, struct error *error)
{
    profile->has_batch_times = true;
    return store->backend->query(store, profile, error) && check_thinned(profile, error);
}

bool store_list_guests(struct store *store, struct store_guests *guests, struct error *error)
{
    return store->backend->list_guests(store, guests, error);
}

bool store_guests_add(struct store_guests *guests, const char *name, int64_t start, int64_t end,
                      struct cursor last_details)
{
    AUTO(details) Virtprof__RowDetails *last = details_unpack(last_details, start);

    if (!last)
        return false;
    ARRAY_PUSH(&guests->list, (struct store_guest){text_copy(name), text_copy(last->host),
                                                   text_copy(last->batch->sampling->sampler),
                                                   TAKE(last->batch->machine), start, end,
                                                   next_batch_is_overdue(last->batch, end)});
    return true;
}

void store_guests_release(struct store_guests *guests)
{
    ARRAY_EACH (guest, &guests->list) {
        free(guest->name);
        free(guest->host);
        free(guest->sampler);
        virtprof__machine__free_unpacked(guest->machine, NULL);
    }
    ARRAY_RELEASE(&guests->list);
}

bool store_prune(struct store *store, const struct store_limits *limits,
                 struct store_pruning *pruning, struct error *error)
{
    *pruning = (struct store_pruning){0};
    return store->backend->prune(store, limits, pruning, error);
}

bool store_find_expiry(struct store *store, int64_t *expiry, struct error *error)
{
    return store->backend->find_expiry(store, expiry, error);
}
