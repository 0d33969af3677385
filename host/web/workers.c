#include "host/web/workers.h"

#include "common/array.h"
#include "common/clock.h"

#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define NICENESS 10

struct task {
    void (*run)(void *job);
    void *job;
};

struct workers {
    size_t thread_limit, job_limit;
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    ARRAY(pthread_t) threads;
    ARRAY(struct task) waiting;
    size_t running;
    bool is_retiring;
};

struct workers *workers_new(size_t thread_limit, size_t job_limit)
{
    struct workers *workers = NEW(struct workers);

    *workers = (struct workers){.thread_limit = thread_limit,
                                .job_limit = job_limit,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .has_changed = PTHREAD_COND_INITIALIZER};
    return workers;
}

static void *work(void *context)
{
    struct workers *workers = context;

    /* On Linux this is the thread's own. If it is already nicer, that stays. */
    setpriority(PRIO_PROCESS, gettid(), MAX(NICENESS, getpriority(PRIO_PROCESS, gettid())));
    pthread_mutex_lock(&workers->lock);
    while (workers->waiting.count || !workers->is_retiring) {
        if (!workers->waiting.count) {
            pthread_cond_wait(&workers->has_changed, &workers->lock);
            continue;
        }

        struct task *queue = workers->waiting.items, task = *queue;

        memmove(queue, queue + 1, --workers->waiting.count * sizeof(*queue));
        workers->running++;
        pthread_mutex_unlock(&workers->lock);
        task.run(task.job);
        pthread_mutex_lock(&workers->lock);
        workers->running--;
        pthread_cond_broadcast(&workers->has_changed);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

bool workers_submit(struct workers *workers, void (*run)(void *job), void *job)
{
    pthread_mutex_lock(&workers->lock);

    size_t jobs = workers->running + workers->waiting.count;
    pthread_t thread;

    if (workers->threads.count < MIN(jobs + 1, workers->thread_limit) &&
        pthread_create(&thread, NULL, work, workers) == 0)
        ARRAY_PUSH(&workers->threads, thread);

    bool is_taken = jobs < workers->job_limit && workers->threads.count;

    if (is_taken) {
        ARRAY_PUSH(&workers->waiting, (struct task){run, job});
        pthread_cond_broadcast(&workers->has_changed);
    }
    pthread_mutex_unlock(&workers->lock);
    return is_taken;
}

bool workers_retire(struct workers *workers, int64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    bool is_in_time = true;

    if (!workers)
        return true;
    pthread_mutex_lock(&workers->lock);
    workers->is_retiring = true;
    pthread_cond_broadcast(&workers->has_changed);
    while (is_in_time && workers->running + workers->waiting.count)
        is_in_time = pthread_cond_clockwait(&workers->has_changed, &workers->lock, CLOCK_MONOTONIC,
                                            &until) == 0;
    pthread_mutex_unlock(&workers->lock);
    if (!is_in_time)
        return false;
    ARRAY_EACH (thread, &workers->threads)
        pthread_join(*thread, NULL);
    free(workers->threads.items);
    free(workers->waiting.items);
    free(workers);
    return true;
}
