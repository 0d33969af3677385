#include "agent/sampler/ptrace_tracer.h"

#include "agent/sampler/ptrace_roster.h"
#include "agent/sampler/ptrace_stop.h"
#include "common/clock.h"
#include "probe/prospect.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHORTEST_TICK (200 * MICROSECOND)
#define LONGEST_TICK (10 * MILLISECOND)
#define EFFORT_RATIO 4 /* of the time between rounds to the CPU time of one */
#define REFUSAL_PATIENCE (250 * MILLISECOND)
#define SETTLING_PATIENCE SECOND

struct order {
    pid_t pid;
    bool is_wanted;
    uint64_t image;
};

typedef ARRAY(struct order) order_list;

struct tracer {
    struct news_queue *news;
    int64_t period, tick;
    pthread_t thread;
    sem_t has_started;
    struct error *failure; /* where the thread says why it could not start */
    bool is_running;
    atomic_bool must_end;
    pthread_mutex_t lock;
    order_list orders;

    /* The thread's own. */
    struct roster roster;
    pid_list awaited; /* seized, and yet to stop */
    uint8_t stack[SNAPSHOT_STACK_LIMIT];
};

static atomic_bool wants_suspension;

static size_t place_among_awaited(const struct tracer *tracer, pid_t tid)
{
    size_t at = 0;

    while (at < tracer->awaited.count && tracer->awaited.items[at] != tid)
        at++;
    return at;
}

static void cease_awaiting(struct tracer *tracer, size_t at)
{
    if (at < tracer->awaited.count)
        tracer->awaited.items[at] = tracer->awaited.items[--tracer->awaited.count];
}

/* Tells of the CPU time that a thread has used since the last news of it. */
static void account(struct tracer *tracer, struct watched_thread *thread, int64_t time,
                    struct news *news)
{
    news->task = thread->id;
    news->cpu_time = time - thread->time_told;
    if (time > thread->time_told)
        news_tell(tracer->news, *news);
    thread->time_told = time;
}

/*
 * A thread that had just woken and was still waiting for a CPU stops where it slept, which says
 * nothing of where its time goes. It shows by having needed a turn to stop, unpreempted.
 */
static bool was_at_work(const struct watched_thread *thread)
{
    return thread->at_last_stop.turns == thread->seen.turns || thread->was_preempted;
}

static void serve(struct tracer *tracer, const struct stop *stop)
{
    struct roster *roster = &tracer->roster;
    struct watched_thread *thread = map_get(&roster->threads, stop->tid);
    struct news news = {.kind = NEWS_SAMPLE};
    bool is_read = thread && stop_read(stop, tracer->stack, &news.user) &&
                   roster_read_usage(roster, thread, &thread->at_last_stop);

    stop_release(stop);
    cease_awaiting(tracer, place_among_awaited(tracer, stop->tid));
    if (is_read && was_at_work(thread) && roster_read_status(roster, thread->id, &news.status))
        account(tracer, thread, thread->at_last_stop.run, &news);
}

static void serve_those_stopped(struct tracer *tracer)
{
    struct stop stop;

    while (tracer->awaited.count && stop_collect(false, &stop))
        serve(tracer, &stop);
}

/* Until a stop or a tick. False if no stop can come. */
static bool await_stop(struct tracer *tracer)
{
    struct stop stop;

    if (!tracer->awaited.count)
        return false;
    if (stop_collect(true, &stop)) {
        serve(tracer, &stop);
        return true;
    }

    bool may_come = errno != ECHILD;

    for (size_t at = tracer->awaited.count; at-- > 0;) {
        if (stop_is_void(tracer->awaited.items[at]))
            cease_awaiting(tracer, at);
    }
    return may_come;
}

static void consider(struct tracer *tracer, struct watched_thread *thread)
{
    if (place_among_awaited(tracer, thread->id.tid) < tracer->awaited.count ||
        !roster_look(&tracer->roster, thread))
        return;

    int code = stop_request(thread->id.tid);

    /* A refusal may pass, as when another run is taking a sample just now. */
    if (!code)
        ARRAY_PUSH(&tracer->awaited, thread->id.tid);
    else if (code != ESRCH && thread->seen.run > thread->time_told + REFUSAL_PATIENCE)
        account(tracer, thread, thread->seen.run, &(struct news){.kind = NEWS_REFUSAL});
}

static void take_orders(struct tracer *tracer)
{
    pthread_mutex_lock(&tracer->lock);

    AUTO(array) order_list orders = tracer->orders;

    tracer->orders = (order_list){0};
    pthread_mutex_unlock(&tracer->lock);
    ARRAY_EACH (order, &orders) {
        if (order->is_wanted)
            roster_add(&tracer->roster, order->pid, order->image);
        else
            roster_remove(&tracer->roster, order->pid);
    }
}

/* Returns how long to leave until the next. Weights make up for a lower rate. */
static int64_t run_round(struct tracer *tracer, int64_t now)
{
    int64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    pid_t last_id = roster_read_last_id(&tracer->roster);

    serve_those_stopped(tracer);
    take_orders(tracer);
    roster_update(&tracer->roster, last_id, now);
    MAP_EACH (entry, &tracer->roster.threads) {
        serve_those_stopped(tracer);
        consider(tracer, entry->value);
    }
    return MAX(tracer->period, EFFORT_RATIO * (clock_read(CLOCK_THREAD_CPUTIME_ID) - start));
}

/* Sees the stops that were asked for to their end, since one may have a call to restart. */
static void settle(struct tracer *tracer)
{
    int64_t deadline = clock_monotonic() + SETTLING_PATIENCE;

    while (await_stop(tracer) && clock_monotonic() < deadline)
        continue;
}

/* Ctrl-Z must not catch us with a target stopped, so it takes effect between rounds. */
static void on_suspension(UNUSED int signal)
{
    wants_suspension = true;
}

static void suspend(struct tracer *tracer)
{
    settle(tracer);
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    signal(SIGTSTP, on_suspension);
}

static void sample_until_the_end(struct tracer *tracer)
{
    struct sigaction before;
    int64_t next_round = 0;

    sigaction(SIGTSTP, NULL, &before);
    if (before.sa_handler == SIG_DFL)
        signal(SIGTSTP, on_suspension);
    while (!tracer->must_end) {
        int64_t now = clock_monotonic();

        if (atomic_exchange(&wants_suspension, false))
            suspend(tracer);
        else if (now >= next_round)
            next_round = now + run_round(tracer, now) - tracer->tick / 2;
        else if (!await_stop(tracer))
            pause();
    }
    settle(tracer);
    if (before.sa_handler == SIG_DFL)
        signal(SIGTSTP, SIG_DFL);
}

/* From Linux 6.12, a thread that asks for short turns preempts others when it wakes. */
static void ask_for_short_turns(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } wishes = {
        .size = sizeof(wishes),
        .nice = getpriority(PRIO_PROCESS, gettid()),
        .runtime = 100 * MICROSECOND,
    };

    syscall(SYS_sched_setattr, 0, &wishes, 0);
}

/* When the thread ends, the kernel lets go of whatever it has still seized. */
static void *run_thread(void *context)
{
    struct tracer *tracer = context;
    timer_t timer;
    bool is_running = stop_timer_start(&timer, tracer->tick, tracer->failure);

    prctl(PR_SET_NAME, TRACER_NAME);
    ask_for_short_turns();
    roster_start(&tracer->roster, tracer->news);
    tracer->is_running = is_running;
    sem_post(&tracer->has_started);
    if (is_running) {
        sample_until_the_end(tracer);
        timer_delete(timer);
    }
    roster_release(&tracer->roster);
    ARRAY_RELEASE(&tracer->awaited);
    return NULL;
}

struct tracer *tracer_new(struct news_queue *news, int64_t period, struct error *error)
{
    struct tracer *tracer = NEW(struct tracer);

    tracer->news = news;
    tracer->period = MAX(period, SHORTEST_TICK);
    tracer->tick = tracer->period / howmany(tracer->period, LONGEST_TICK);
    tracer->failure = error;
    pthread_mutex_init(&tracer->lock, NULL);
    sem_init(&tracer->has_started, false, 0);

    int code = pthread_create(&tracer->thread, NULL, run_thread, tracer);

    if (code) {
        error_system(error, code, "cannot start the ptrace sampler's thread");
        free(tracer);
        return NULL;
    }
    TEMP_FAILURE_RETRY(sem_wait(&tracer->has_started));
    if (tracer->is_running)
        return tracer;
    tracer_free(tracer);
    return NULL;
}

void tracer_free(struct tracer *tracer)
{
    if (!tracer)
        return;
    tracer->must_end = true;
    pthread_join(tracer->thread, NULL);
    ARRAY_RELEASE(&tracer->orders);
    free(tracer);
}

static void give_order(struct tracer *tracer, struct order order)
{
    pthread_mutex_lock(&tracer->lock);
    ARRAY_PUSH(&tracer->orders, order);
    pthread_mutex_unlock(&tracer->lock);
}

void tracer_watch(struct tracer *tracer, pid_t pid, uint64_t image)
{
    give_order(tracer, (struct order){pid, true, image});
}

void tracer_forget(struct tracer *tracer, pid_t pid)
{
    give_order(tracer, (struct order){.pid = pid});
}
