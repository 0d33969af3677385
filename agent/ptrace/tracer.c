#include "agent/ptrace/tracer.h"

#include "agent/ptrace/sample_fairness.h"
#include "agent/ptrace/sample_weight.h"
#include "agent/ptrace/short_transfer.h"
#include "agent/ptrace/thread_stop.h"
#include "agent/ptrace/thread_table.h"
#include "common/clock.h"
#include "common/log.h"
#include "probe/attach_check.h"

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
#define REFUSAL_TIMEOUT (250 * MILLISECOND)
#define SETTLING_TIMEOUT SECOND

struct tracer_command {
    enum {
        COMMAND_WATCH,
        COMMAND_FORGET,
        COMMAND_CONFIGURE
    } kind;
    pid_t pid;
    uint64_t image;
    struct capture_settings settings;
};

typedef ARRAY(struct tracer_command) command_list;

struct tracer {
    struct event_queue *queue;
    int64_t period, tick;
    pthread_t thread;
    sem_t has_started;
    struct error *failure; /* where the thread says why it could not start */
    bool is_running;
    atomic_bool must_end;
    pthread_mutex_t lock;
    command_list commands;

    /* The thread's own. */
    struct thread_table threads;
    struct sampling_round round;
    pid_list awaited; /* seized, and yet to stop */
    uint8_t stack[SNAPSHOT_STACK_LIMIT];
    struct capture capture;
};

static atomic_bool wants_suspension;

static size_t place_among_awaited(const struct tracer *tracer, pid_t tid)
{
    size_t at = 0;

    while (at < tracer->awaited.count && tracer->awaited.items[at] != tid)
        at++;
    return at;
}

static void stop_awaiting(struct tracer *tracer, size_t at)
{
    if (at < tracer->awaited.count)
        tracer->awaited.items[at] = tracer->awaited.items[--tracer->awaited.count];
}

/* A thread whose call is repeated stays among the awaited, so that it is not stopped meanwhile. */
static void resume(struct tracer *tracer, const struct stop *stop)
{
    enum short_transfer transfer =
        stop->kind == STOP_REQUESTED ? short_transfer_of(stop->tid) : SHORT_NONE;

    if (transfer == SHORT_REPEATABLE) {
        stop_repeat_call(stop);
        return;
    }
    stop_release(stop);
    stop_awaiting(tracer, place_among_awaited(tracer, stop->tid));

    const struct watched_thread *thread = map_get(&tracer->threads.threads, stop->tid);

    if (transfer == SHORT_WRITE && thread)
        event_queue_push(tracer->queue,
                         (struct tracer_event){TRACER_SHORT_WRITE, .task = thread->id});
}

static void serve(struct tracer *tracer, const struct stop *stop)
{
    if (stop->kind == STOP_CALL_ENTRY) {
        stop_enter_call(stop);
        return;
    }

    bool ends_call = stop->kind == STOP_CALL_EXIT;
    struct thread_table *threads = &tracer->threads;
    struct watched_thread *thread = map_get(&threads->threads, stop->tid);
    struct tracer_event event = {.kind = TRACER_SAMPLE};
    bool is_taken = thread && stop_read(stop, tracer->stack, &event.user) &&
                    thread_table_read_usage(threads, thread, &thread->at_last_stop) &&
                    (ends_call || sample_is_fair(thread, tracer->tick));
    const struct capture_settings *settings =
        is_taken ? thread_table_capture(threads, thread->id.pid) : NULL;

    if (settings && settings->kind)
        stop_capture(stop, settings, &tracer->capture, &event.user);
    resume(tracer, stop);
    if (!is_taken || !thread_table_read_status(threads, thread->id, &event.status))
        return;
    event.task = thread->id;
    event.cpu_time =
        ends_call ? sample_weight_of_call(thread) : sample_weight(threads, thread, tracer->round);
    if (event.cpu_time)
        event_queue_push(tracer->queue, event);
}

static void serve_those_stopped(struct tracer *tracer)
{
    struct stop stop;

    while (tracer->awaited.count && stop_collect(false, &stop))
        serve(tracer, &stop);
}

/*
 * Until a stop or a tick. False if no stop can come. A thread can be ours and not awaited: if it
 * was killed before we could release it, or an exec gave it its process's id.
 */
static bool await_stop(struct tracer *tracer)
{
    struct stop stop;

    if (stop_collect(true, &stop)) {
        serve(tracer, &stop);
        return true;
    }

    bool may_come = errno == EINTR;

    stop_reap_ended();
    for (size_t at = tracer->awaited.count; at-- > 0;) {
        if (stop_is_void(tracer->awaited.items[at]))
            stop_awaiting(tracer, at);
    }
    return may_come;
}

static void consider(struct tracer *tracer, struct watched_thread *thread)
{
    if (place_among_awaited(tracer, thread->id.tid) < tracer->awaited.count)
        return;
    if (!thread_table_poll(&tracer->threads, thread)) {
        sample_weight_pool_if_rare(&tracer->threads, thread, tracer->round);
        return;
    }

    int code = stop_request(thread->id);
    int64_t missed = thread->seen.run - thread->cpu_usage.run;

    thread->due = tracer->round.due;
    if (!code)
        ARRAY_PUSH(&tracer->awaited, thread->id.tid);
    /* A refusal may pass, as when another run is taking a sample just now. */
    if (!code || code == ESRCH || missed < REFUSAL_TIMEOUT)
        return;
    event_queue_push(tracer->queue,
                     (struct tracer_event){TRACER_REFUSAL, .task = thread->id, .cpu_time = missed});
    thread->cpu_usage.run = thread->seen.run;
}

static void take_commands(struct tracer *tracer)
{
    pthread_mutex_lock(&tracer->lock);

    AUTO(array) command_list commands = tracer->commands;

    tracer->commands = (command_list){0};
    pthread_mutex_unlock(&tracer->lock);
    ARRAY_EACH (command, &commands) {
        struct capture_settings *settings = thread_table_capture(&tracer->threads, command->pid);

        if (command->kind == COMMAND_WATCH)
            thread_table_add(&tracer->threads, command->pid, command->image);
        else if (command->kind == COMMAND_FORGET)
            thread_table_remove(&tracer->threads, command->pid);
        else if (settings)
            *settings = command->settings;
    }
}

/* A costly round puts the next one off. Weights make up for the lower rate. */
static void run_round(struct tracer *tracer, int64_t now)
{
    int64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    pid_t last_id = thread_table_read_last_id(&tracer->threads);

    serve_those_stopped(tracer);
    take_commands(tracer);
    thread_table_update(&tracer->threads, last_id, now);
    MAP_EACH (entry, &tracer->threads.threads) {
        serve_those_stopped(tracer);
        consider(tracer, entry->value);
    }

    int64_t effort = clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
    int64_t gap = MAX(tracer->period, EFFORT_RATIO * effort);

    tracer->round.gap = gap;
    tracer->round.due = (now / tracer->tick + gap / tracer->tick) * tracer->tick;
}

/* Sees the stops that were asked for to their end, since one may have a call to restart. */
static void settle(struct tracer *tracer)
{
    int64_t deadline = clock_monotonic() + SETTLING_TIMEOUT;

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

    sigaction(SIGTSTP, NULL, &before);
    if (before.sa_handler == SIG_DFL)
        signal(SIGTSTP, on_suspension);
    while (!tracer->must_end) {
        int64_t now = clock_monotonic();

        if (atomic_exchange(&wants_suspension, false))
            suspend(tracer);
        else if (now >= tracer->round.due)
            run_round(tracer, now);
        else if (!await_stop(tracer))
            pause();
    }
    settle(tracer);
    if (before.sa_handler == SIG_DFL)
        signal(SIGTSTP, SIG_DFL);
}

/* From Linux 6.12, a thread that asks for short timeslices preempts others when it wakes. */
static void ask_for_short_timeslices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } requests = {
        .size = sizeof(requests),
        .nice = getpriority(PRIO_PROCESS, gettid()),
        .runtime = 100 * MICROSECOND,
    };

    syscall(SYS_sched_setattr, 0, &requests, 0);
}

/* When the thread ends, the kernel lets go of whatever it has still seized. */
static void *run_thread(void *context)
{
    struct tracer *tracer = context;
    timer_t timer;
    bool is_running = stop_timer_start(&timer, tracer->tick, tracer->failure);

    prctl(PR_SET_NAME, TRACER_NAME);
    ask_for_short_timeslices();
    thread_table_start(&tracer->threads, tracer->queue);
    tracer->is_running = is_running;
    sem_post(&tracer->has_started);
    if (is_running) {
        sample_until_the_end(tracer);
        timer_delete(timer);
    }
    thread_table_release(&tracer->threads);
    ARRAY_RELEASE(&tracer->awaited);
    return NULL;
}

struct tracer *tracer_new(struct event_queue *queue, int64_t period, struct error *error)
{
    struct tracer *tracer = NEW(struct tracer);

    tracer->queue = queue;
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

bool tracer_free(struct tracer *tracer)
{
    struct timespec deadline = clock_timespec(clock_wall() + 2 * SETTLING_TIMEOUT);

    if (!tracer)
        return true;
    tracer->must_end = true;
    if (pthread_timedjoin_np(tracer->thread, NULL, &deadline) != 0) {
        log_warning("gave up waiting for the ptrace sampler: a target's memory does not answer");
        pthread_detach(tracer->thread);
        return false;
    }
    ARRAY_RELEASE(&tracer->commands);
    free(tracer);
    return true;
}

static void send_command(struct tracer *tracer, struct tracer_command command)
{
    pthread_mutex_lock(&tracer->lock);
    ARRAY_PUSH(&tracer->commands, command);
    pthread_mutex_unlock(&tracer->lock);
}

void tracer_watch(struct tracer *tracer, pid_t pid, uint64_t image)
{
    send_command(tracer, (struct tracer_command){COMMAND_WATCH, pid, .image = image});
}

void tracer_forget(struct tracer *tracer, pid_t pid)
{
    send_command(tracer, (struct tracer_command){COMMAND_FORGET, .pid = pid});
}

void tracer_configure(struct tracer *tracer, pid_t pid, const struct capture_settings *settings)
{
    send_command(tracer, (struct tracer_command){COMMAND_CONFIGURE, pid, .settings = *settings});
}

int64_t tracer_cpu_time(const struct tracer *tracer)
{
    clockid_t clock;

    return pthread_getcpuclockid(tracer->thread, &clock) == 0 ? clock_read(clock) : 0;
}
