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
#define TICKS_OF_A_LULL 10 /* after which earlier waits are forgotten */
#define SLOW_PAUSE (10 * SECOND)
#define STALLED_THREAD_LIMIT 512
#define STACK_SIZE (512 * KIB)

struct serving_thread {
    pid_t tid;
    char *stall; /* of the one before */
    bool is_given_up;

    uint64_t calls, key;
    int64_t call_began;
    const char *subject; /* NULL outside a call */
};

static const struct serving *job;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held by whoever is not in a call */
static pthread_cond_t call_began = PTHREAD_COND_INITIALIZER;
static struct serving_thread *active;
static struct map stalled; /* by key */
static struct map slow;    /* by key: until when it is left alone */
static int64_t all_are_tried_from;
static bool has_recovered;
static __thread struct serving_thread *self;

bool blocking_is_serving(void)
{
    return !self || !self->is_given_up;
}

bool blocking_begin(uint64_t key, const char *subject)
{
    if (!self)
        return true;
    if (self->is_given_up || map_get(&stalled, key) ||
        (intptr_t)map_get(&slow, key) > clock_monotonic()) {
        errno = ETIMEDOUT;
        return false;
    }
    self->calls++;
    self->key = key;
    self->call_began = clock_monotonic();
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

    if (!has_recovered || clock_monotonic() < MAX(not_before, all_are_tried_from))
        return has_recovered || stalled.count ? STALL_GOES_ON : STALL_NONE;
    has_recovered = false;
    map_release(&slow);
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

    active = NEW(struct serving_thread);
    active->stall = stall ? text_copy(stall) : NULL;
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, STACK_SIZE);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &settings, run_server, active) != 0)
        _exit(EXIT_FAILURE);
    pthread_attr_destroy(&settings);
}

/* A call that is long, or is waiting for a CPU, has not stalled. */
static bool is_asleep(const struct serving_thread *server)
{
    struct task_status status;

    return task_read_status(getpid(), server->tid, &status) && status.state != 'R';
}

/* Many short waits for one thing hold up the other targets as one long wait does. */
static bool has_waited_too_long(void)
{
    static uint64_t key;
    static unsigned ticks_asleep;
    static int64_t last_tick;
    int64_t now = clock_monotonic();

    if (!active->subject || !is_asleep(active))
        return false;
    if (active->key != key || now - last_tick > TICKS_OF_A_LULL * TICK)
        ticks_asleep = 0;
    key = active->key;
    last_tick = now;
    return ++ticks_asleep % TICKS_OF_A_STALL == 0;
}

static void give_up(bool is_slow)
{
    if (is_slow) {
        all_are_tried_from = clock_monotonic() + SLOW_PAUSE;
        map_put(&slow, active->key, (void *)(intptr_t)all_are_tried_from);
    }
    active->is_given_up = true;
    map_put(&stalled, active->key, active);
    start_server(active->subject);
}

/* Returns once a whole tick has passed without a call. */
static void watch_calls(void)
{
    struct timespec tick = clock_timespec(TICK);

    for (;;) {
        uint64_t calls = active->calls;

        pthread_mutex_unlock(&lock);
        nanosleep(&tick, NULL);
        pthread_mutex_lock(&lock);
        if (active->calls == calls && !active->subject)
            return;
        if (has_waited_too_long() && stalled.count < STALLED_THREAD_LIMIT)
            give_up(clock_monotonic() - active->call_began < (TICKS_OF_A_STALL - 1) * TICK);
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
