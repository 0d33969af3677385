#include "agent/privileged/blocking.h"

#include "common/clock.h"
#include "common/map.h"
#include "common/task.h"
#include "common/text.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#define TICK (250 * MILLISECOND)
#define TICKS_OF_A_STALL 4
#define STALLED_THREAD_LIMIT 512
#define STACK_SIZE (512 * KIB)

struct server {
    pid_t tid;
    char *stall; /* of the one before */
    bool is_given_up;

    uint64_t calls, key;
    const char *subject; /* NULL outside a call */
};

static const struct serving *job;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held by whoever is not in a call */
static pthread_cond_t call_began = PTHREAD_COND_INITIALIZER;
static struct server *active;
static struct map stalled; /* by key */
static bool has_recovered;
static __thread struct server *self;

bool blocking_is_serving(void)
{
    return !self || !self->is_given_up;
}

bool blocking_begin(uint64_t key, const char *subject)
{
    if (!self)
        return true;
    if (self->is_given_up || map_get(&stalled, key)) {
        errno = ETIMEDOUT;
        return false;
    }
    self->calls++;
    self->key = key;
    self->subject = subject;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&call_began);
    return true;
}

void blocking_begin_idling(void)
{
    pthread_mutex_unlock(&lock);
}

void blocking_end(void)
{
    int code = errno;

    if (!self)
        return;
    pthread_mutex_lock(&lock);
    if (self->is_given_up) {
        map_remove(&stalled, self->key);
        has_recovered = true;
    }
    self->subject = NULL;
    errno = code;
}

enum stall_state blocking_take_state(void)
{
    static int64_t not_before, pause = SECOND;

    if (!has_recovered || clock_monotonic() < not_before)
        return has_recovered || stalled.count ? STALL_GOES_ON : STALL_NONE;
    has_recovered = false;
    pause = MIN(4 * pause, HOUR);
    not_before = clock_monotonic() + pause;
    return STALL_IS_OVER;
}

static void *run_server(void *context)
{
    pthread_mutex_lock(&lock);
    self = context;
    self->tid = gettid();
    job->serve(job->context, self->stall);
    if (!self->is_given_up)
        _exit(EXIT_SUCCESS);
    free(self->stall);
    free(self);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void start_server(const char *stall)
{
    pthread_attr_t settings;
    pthread_t thread;

    active = NEW(struct server);
    active->stall = stall ? text_copy(stall) : NULL;
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, STACK_SIZE);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &settings, run_server, active) != 0)
        _exit(EXIT_FAILURE);
    pthread_attr_destroy(&settings);
}

/* A call that is long, or is waiting for a CPU, has not stalled. */
static bool is_asleep(const struct server *server)
{
    struct task_status status;

    return task_read_status(getpid(), server->tid, &status) && status.state != 'R';
}

/* Returns once a whole tick has passed without a call. */
static void watch_calls(void)
{
    struct timespec tick = clock_timespec(TICK);

    for (unsigned ticks_asleep = 0;;) {
        uint64_t calls = active->calls;

        pthread_mutex_unlock(&lock);
        nanosleep(&tick, NULL);
        pthread_mutex_lock(&lock);
        if (active->calls == calls && !active->subject)
            return;
        ticks_asleep = active->calls == calls && is_asleep(active) ? ticks_asleep + 1 : 0;
        if (ticks_asleep >= TICKS_OF_A_STALL && stalled.count < STALLED_THREAD_LIMIT) {
            active->is_given_up = true;
            map_put(&stalled, active->key, active);
            start_server(active->subject);
            ticks_asleep = 0;
        }
    }
}

void blocking_run(const struct serving *serving)
{
    job = serving;
    pthread_mutex_lock(&lock);
    start_server(NULL);
    for (;;) {
        watch_calls();
        pthread_cond_wait(&call_began, &lock);
    }
}
