#include "host/collector/committer.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/wait.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

/* A commit costs much the same for one row as for a hundred, so rows are left to gather. */
#define GATHER_TIME (25 * MILLISECOND)
#define PRUNE_INTERVAL (2 * SECOND)
#define SETTLE_TIME (2 * SECOND)

struct committer {
    const struct collector_options *options;
    struct store *store; /* NULL until its server has answered */
    struct retention *retention;
    struct pusher *pusher;
    pthread_t thread;
    bool has_thread;
    int results_fd;

    /* The thread's own. */
    uint64_t epoch;
    bool has_failed_to_prune;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    job_list waiting, results;
    size_t queue_size; /* of the rows that wait or are being committed */
    int64_t next_commit, next_pruning;
    bool is_finishing, has_trouble;
    struct error trouble;
    Virtprof__Health health;
};

static void job_release(struct commit_job *job)
{
    row_free(job->row);
    free(job->guest);
    ARRAY_RELEASE(&job->run.receipts);
}

void jobs_release(job_list *jobs)
{
    ARRAY_EACH (job, jobs)
        job_release(job);
    ARRAY_RELEASE(jobs);
}

/* `error` is NULL if all went well. Only a change is logged; ESTALE ends the collector. */
static void note_trouble(struct committer *committer, const struct error *error)
{
    if (error && !committer->has_trouble && error->code != ESTALE) {
        struct error shown = *error;

        error_prefix(&shown, "nothing is being acknowledged, so agents keep their samples");
        log_retry(&shown);
    } else if (!error && committer->has_trouble) {
        log_note("the store takes batches again");
    }
    pthread_mutex_lock(&committer->lock);
    committer->has_trouble = error != NULL;
    if (error)
        committer->trouble = *error;
    pthread_mutex_unlock(&committer->lock);
}

static void count_commit(struct committer *committer, struct row *const *rows, size_t count,
                         bool is_stored, int64_t start)
{
    Virtprof__Health *health = &committer->health;

    pthread_mutex_lock(&committer->lock);
    committer->next_commit = start + MAX(GATHER_TIME, store_commit_interval(committer->store));
    health->commits += is_stored;
    health->failed_commits += !is_stored;
    health->commit_ns += clock_monotonic() - start;
    for (size_t i = 0; is_stored && i < count; i++) {
        bool is_new = rows[i]->outcome == ROW_STORED;

        health->stored_batches += is_new;
        health->stored_samples += is_new ? rows[i]->sample_count : 0;
        health->repeated_batches += !is_new;
    }
    pthread_mutex_unlock(&committer->lock);
}

struct store *committer_open_store(const struct collector_options *options, int64_t patience,
                                   struct error *error)
{
    wait_set_thread_deadline(clock_monotonic() + patience);

    struct store *store = store_open(options->store, STORE_COLLECT, error);

    wait_set_thread_deadline(INT64_MAX);
    if (store)
        store_set_min_free(store, options->min_free);
    return store;
}

/* What would have kept the collector from starting ends it now. */
static bool has_store(struct committer *committer)
{
    struct error error;

    if (committer->store)
        return true;
    committer->store = committer_open_store(committer->options, HOUR, &error);
    if (!committer->store && error.code != EAGAIN)
        error.code = ESTALE;
    note_trouble(committer, committer->store ? NULL : &error);
    return committer->store;
}

/* False if the rows should be tried again, since another program has the store locked. */
static bool commit(struct committer *committer, job_list *jobs, bool is_last)
{
    AUTO(array) ARRAY(struct row *) rows = {0};
    int64_t start = clock_monotonic();
    struct error error;

    ARRAY_EACH (job, jobs) {
        job->has_failed = job->row && job->ticket && job->epoch != committer->epoch;
        if (job->row && !job->has_failed)
            ARRAY_PUSH(&rows, job->row);
    }
    if (!rows.count)
        return true;

    bool is_stored =
        committer->pusher
            ? pusher_append(committer->pusher, committer->store, rows.items, rows.count, &error)
            : store_append(committer->store, rows.items, rows.count, &error);

    count_commit(committer, rows.items, rows.count, is_stored, start);
    note_trouble(committer, is_stored ? NULL : &error);
    if (is_stored || (error.code == EBUSY && !is_last))
        return is_stored;
    committer->epoch++;
    ARRAY_EACH (job, jobs)
        job->has_failed = job->row != NULL;
    return true;
}

static void answer(struct committer *committer, struct commit_job *job)
{
    struct error error;

    job->epoch = committer->epoch;
    job->has_failed = !store_find_run(committer->store, job->guest, job->run_id, job->first,
                                      job->last, &job->run, &error);
    if (job->has_failed)
        note_trouble(committer, &error);
}

static bool has_row_of_run(const job_list *jobs, const struct commit_job *question)
{
    ARRAY_EACH (job, jobs)
        if (job->row && memcmp(job->row->run_id, question->run_id, RUN_ID_SIZE) == 0)
            return true;
    return false;
}

/* Leaves only the questions that no row has a part in, so that other agents can still connect. */
static void put_back_rows(struct committer *committer, job_list *jobs)
{
    AUTO(array) job_list all = *jobs, again = {0};

    *jobs = (job_list){0};
    ARRAY_EACH (job, &all) {
        job_list *list = job->row || has_row_of_run(&all, job) ? &again : jobs;

        ARRAY_PUSH(list, *job);
    }
    pthread_mutex_lock(&committer->lock);
    ARRAY_EACH (job, &committer->waiting)
        ARRAY_PUSH(&again, *job);
    ARRAY_RELEASE(&committer->waiting);
    committer->waiting = again;
    again = (job_list){0};
    pthread_mutex_unlock(&committer->lock);
}

/* Questions come last, so that each answer covers every row that was submitted before it. */
static void do_jobs(struct committer *committer, job_list *jobs, bool is_last)
{
    size_t size = 0;

    if (committer->store && !commit(committer, jobs, is_last))
        put_back_rows(committer, jobs);
    ARRAY_EACH (job, jobs) {
        job->has_failed |= !committer->store;
        if (!job->row) {
            if (committer->store)
                answer(committer, job);
            continue;
        }
        size += row_memory(job->row);
        job->number = job->row->number;
        job->outcome = job->row->outcome;
        row_free(TAKE(job->row));
    }

    pthread_mutex_lock(&committer->lock);
    committer->queue_size -= size;
    ARRAY_EACH (job, jobs)
        if (job->ticket)
            ARRAY_PUSH(&committer->results, *job);
    pthread_mutex_unlock(&committer->lock);
    eventfd_write(committer->results_fd, 1);
}

static void prune(struct committer *committer)
{
    struct store_pruning pruning = {0};
    struct error error;
    bool is_open = has_store(committer);

    /* The next commit would do this, but there may be none. A failure will show there. */
    if (is_open && committer->pusher)
        pusher_settle(committer->pusher, committer->store, &error);

    bool is_pruned =
        is_open && retention_prune(committer->retention, committer->store, &pruning, &error);

    if (is_open && !is_pruned && error.code == ESTALE) {
        note_trouble(committer, &error);
    } else if (is_open && !is_pruned && !committer->has_failed_to_prune) {
        error_prefix(&error, "old batches stay for now");
        log_retry(&error);
    }
    committer->has_failed_to_prune = !is_pruned;

    pthread_mutex_lock(&committer->lock);
    committer->next_pruning = clock_monotonic() + PRUNE_INTERVAL;
    committer->health.pruned_batches += pruning.for_age.count + pruning.for_size.count;
    if (is_pruned)
        committer->health.store_bytes = pruning.size;
    pthread_mutex_unlock(&committer->lock);
}

/* What is left undone only makes reports slower, until the next start. */
static void settle(struct committer *committer)
{
    wait_set_thread_deadline(clock_monotonic() + SETTLE_TIME);
    store_settle(committer->store, &(struct error){0});
}

static int64_t next_duty(const struct committer *committer)
{
    if (committer->is_finishing || committer->queue_size >= QUEUE_LIMIT / 2)
        return 0;
    return committer->waiting.count ? MIN(committer->next_commit, committer->next_pruning)
                                    : committer->next_pruning;
}

/* Returns false with the last jobs that there will be. */
static bool wait_for_jobs(struct committer *committer, job_list *jobs)
{
    pthread_mutex_lock(&committer->lock);
    for (int64_t due; (due = next_duty(committer)) > clock_monotonic();) {
        struct timespec until = clock_timespec(due);

        pthread_cond_clockwait(&committer->has_work, &committer->lock, CLOCK_MONOTONIC, &until);
    }
    *jobs = committer->waiting;
    committer->waiting = (job_list){0};

    bool goes_on = !committer->is_finishing;

    pthread_mutex_unlock(&committer->lock);
    return goes_on;
}

static void *work(void *context)
{
    struct committer *committer = context;

    for (bool goes_on = true; goes_on;) {
        AUTO(array) job_list jobs;

        goes_on = wait_for_jobs(committer, &jobs);
        if (jobs.count)
            do_jobs(committer, &jobs, !goes_on);
        if (!goes_on && (!committer->store || committer->has_trouble))
            break;
        if (!goes_on || clock_monotonic() >= committer->next_pruning)
            prune(committer);
        if (!goes_on)
            settle(committer);
    }
    return NULL;
}

struct committer *committer_new(struct store *store, struct retention *retention,
                                struct pusher *pusher, const struct collector_options *options,
                                struct error *error)
{
    struct committer *committer = NEW(struct committer);

    committer->options = options;
    committer->store = store;
    committer->retention = retention;
    committer->pusher = pusher;
    pthread_mutex_init(&committer->lock, NULL);
    pthread_cond_init(&committer->has_work, NULL);
    if (!store)
        note_trouble(committer, error);
    committer->results_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    int code = committer->results_fd < 0
                   ? errno
                   : pthread_create(&committer->thread, NULL, work, committer);

    committer->has_thread = code == 0;
    if (committer->has_thread)
        return committer;
    committer_free(committer);
    error_system(error, code, "cannot start the store's thread");
    return NULL;
}

void committer_finish(struct committer *committer)
{
    if (!committer->has_thread)
        return;
    pthread_mutex_lock(&committer->lock);
    committer->is_finishing = true;
    pthread_cond_signal(&committer->has_work);
    pthread_mutex_unlock(&committer->lock);
    pthread_join(committer->thread, NULL);
    committer->has_thread = false;
}

void committer_free(struct committer *committer)
{
    if (!committer)
        return;
    committer_finish(committer);
    jobs_release(&committer->waiting);
    jobs_release(&committer->results);
    retention_free(committer->retention);
    store_free(committer->store);
    descriptor_auto(&committer->results_fd);
    pthread_cond_destroy(&committer->has_work);
    pthread_mutex_destroy(&committer->lock);
    free(committer);
}

bool committer_has_room(struct committer *committer)
{
    pthread_mutex_lock(&committer->lock);

    bool has_room = committer->queue_size < QUEUE_LIMIT;

    pthread_mutex_unlock(&committer->lock);
    return has_room;
}

void committer_submit(struct committer *committer, const struct commit_job *job)
{
    pthread_mutex_lock(&committer->lock);

    int64_t due = next_duty(committer);

    ARRAY_PUSH(&committer->waiting, *job);
    committer->queue_size += job->row ? row_memory(job->row) : 0;
    if (next_duty(committer) < due)
        pthread_cond_signal(&committer->has_work);
    pthread_mutex_unlock(&committer->lock);
}

struct error committer_trouble(struct committer *committer)
{
    pthread_mutex_lock(&committer->lock);

    struct error trouble = committer->trouble;

    pthread_mutex_unlock(&committer->lock);
    return trouble;
}

bool committer_describe(struct committer *committer, Virtprof__Health *health)
{
    const Virtprof__Health *own = &committer->health;

    pthread_mutex_lock(&committer->lock);
    health->stored_batches = own->stored_batches;
    health->stored_samples = own->stored_samples;
    health->repeated_batches = own->repeated_batches;
    health->commits = own->commits;
    health->commit_ns = own->commit_ns;
    health->failed_commits = own->failed_commits;
    health->pruned_batches = own->pruned_batches;
    health->store_bytes = own->store_bytes;
    health->queue_bytes = committer->queue_size;

    bool has_trouble = committer->has_trouble;

    pthread_mutex_unlock(&committer->lock);
    return has_trouble;
}

int committer_results_fd(const struct committer *committer)
{
    return committer->results_fd;
}

job_list committer_take_results(struct committer *committer)
{
    eventfd_t count;

    eventfd_read(committer->results_fd, &count);
    pthread_mutex_lock(&committer->lock);

    job_list results = committer->results;

    committer->results = (job_list){0};
    pthread_mutex_unlock(&committer->lock);
    return results;
}
