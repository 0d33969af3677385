#include "host/collector/thinner.h"

#include "common/clock.h"
#include "common/log.h"
#include "host/store/thinning.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#define LOG_INTERVAL MINUTE /* while a long history is being thinned */
#define RETRY_INTERVAL MINUTE

struct thinner {
    const struct collector_options *options;
    pthread_t thread;
    atomic_bool is_stopping;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    int64_t before; /* 0 while there is none */

    /* The thread's own. */
    struct store *store;
    struct pruned_batches unlogged;
    int64_t next_line, next_try;
};

static void write_line(struct thinner *thinner)
{
    uint64_t count = thinner->unlogged.count;

    if (count)
        log_note("thinned %" PRIu64 " %s for --thin-after, up to %s", count,
                 count == 1 ? "batch" : "batches", timestamp_text(thinner->unlogged.end).text);
    thinner->unlogged = (struct pruned_batches){0};
    thinner->next_line = clock_monotonic() + LOG_INTERVAL;
}

/* One guest's failure holds up no other. Returns whether anything was thinned. */
static bool thin_hours(struct thinner *thinner, const struct store_hours *hours, bool *has_failed,
                       struct error *error)
{
    bool has_thinned = false;

    ARRAY_EACH (hour, &hours->list) {
        uint64_t count = 0;

        if (thinner->is_stopping)
            return false;
        *has_failed |= !store_thin(thinner->store, hour, &count, error);
        if (!count)
            continue;
        has_thinned = true;
        thinner->unlogged.count += count;
        thinner->unlogged.end = MAX(thinner->unlogged.end, hour->start + HOUR);
        if (clock_monotonic() >= thinner->next_line)
            write_line(thinner);
    }
    return has_thinned;
}

static bool thin(struct thinner *thinner, int64_t before, struct error *error)
{
    const struct collector_options *options = thinner->options;
    bool has_failed = false;

    if (!thinner->store && !(thinner->store = store_open(options->store, STORE_WRITE, error)))
        return false;
    thinner->next_line = clock_monotonic() + LOG_INTERVAL;
    for (bool goes_on = true; goes_on;) {
        AUTO(store_hours) struct store_hours hours = {0};

        has_failed = !store_list_unthinned(thinner->store, options->host, before, &hours, error);
        goes_on = !has_failed && thin_hours(thinner, &hours, &has_failed, error);
    }
    write_line(thinner);
    return !has_failed;
}

/* Returns 0 once it is to stop. */
static int64_t wait_for_work(struct thinner *thinner)
{
    pthread_mutex_lock(&thinner->lock);
    while (!thinner->before && !thinner->is_stopping)
        pthread_cond_wait(&thinner->has_work, &thinner->lock);

    int64_t before = thinner->is_stopping ? 0 : thinner->before;

    thinner->before = 0;
    pthread_mutex_unlock(&thinner->lock);
    return before;
}

static void *work(void *context)
{
    struct thinner *thinner = context;
    struct error error;

    for (int64_t before; (before = wait_for_work(thinner));) {
        if (clock_monotonic() < thinner->next_try)
            continue;

        bool is_done = thin(thinner, before, &error);

        if (!is_done && !thinner->next_try && !thinner->is_stopping) {
            error_prefix(&error, "old batches are not thinned for now");
            log_retry(&error);
        }
        thinner->next_try = is_done ? 0 : clock_monotonic() + RETRY_INTERVAL;
    }
    store_free(thinner->store);
    return NULL;
}

struct thinner *thinner_new(const struct collector_options *options, struct error *error)
{
    AUTO_FREE struct thinner *thinner = NEW(struct thinner);

    *thinner = (struct thinner){.options = options,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .has_work = PTHREAD_COND_INITIALIZER};

    int code = pthread_create(&thinner->thread, NULL, work, thinner);

    if (!code)
        return TAKE(thinner);
    error_system(error, code, "cannot start the thread for --thin-after");
    return NULL;
}

void thinner_free(struct thinner *thinner)
{
    if (!thinner)
        return;
    thinner->is_stopping = true;
    thinner_wake(thinner, 0);
    pthread_join(thinner->thread, NULL);
    pthread_cond_destroy(&thinner->has_work);
    pthread_mutex_destroy(&thinner->lock);
    free(thinner);
}

void thinner_wake(struct thinner *thinner, int64_t before)
{
    pthread_mutex_lock(&thinner->lock);
    thinner->before = before;
    pthread_cond_signal(&thinner->has_work);
    pthread_mutex_unlock(&thinner->lock);
}
