#include "agent/offcpu/offcpu.h"

#include "agent/broker/client.h"
#include "agent/offcpu/task_stack.h"
#include "common/clock.h"

/* Off the round numbers, so as not to keep in step with a program's own timers. */
#define POLL_INTERVAL (SECOND / 199)
#define POLL_INTERVAL_WITH_REPORTS SECOND
#define LARGEST_SHARE 0.03 /* of a core, for polls */

struct offcpu {
    struct process_table *processes;
    struct batcher *batcher;
    struct task_stack_reader *stack_reader;
    double share;
    int64_t began; /* no report may reach back before this */
    int64_t next_poll, earliest_poll;
};

struct offcpu *offcpu_new(struct process_table *processes, struct stack_walker *walker,
                          struct batcher *batcher, double limit)
{
    struct offcpu *waits = NEW(struct offcpu);

    *waits = (struct offcpu){processes, batcher, task_stack_reader_new(walker), .began = INT64_MAX};
    waits->share = limit ? MIN(limit / 2, LARGEST_SHARE) : LARGEST_SHARE;
    return waits;
}

void offcpu_free(struct offcpu *waits)
{
    if (!waits)
        return;
    task_stack_reader_free(waits->stack_reader);
    free(waits);
}

static bool read_schedule(const struct thread *thread, struct task_schedule *schedule)
{
    return !thread->ended && task_read_schedule(thread->process->pid, thread->tid, schedule);
}

static void open_account(struct thread *thread, const struct task_schedule *schedule)
{
    thread->account.since = clock_monotonic();
    thread->account.settled = *schedule;
    thread->account.blocked = thread->account.runnable = 0;
}

void offcpu_begin(struct offcpu *waits, int64_t time)
{
    struct task_schedule schedule;

    waits->began = waits->next_poll = time;
    THREAD_EACH (thread, waits->processes)
        if (read_schedule(thread, &schedule))
            open_account(thread, &schedule);
}

static void add(struct offcpu *waits, struct sample *sample, Virtprof__Kind kind, int64_t length)
{
    sample->kind = kind;
    sample->weight = length;
    if (length > 0)
        batcher_add(waits->batcher, sample);
}

void offcpu_add_report(struct offcpu *waits, struct sample sample, struct wait_section wait)
{
    struct thread_account *account = &sample.thread->account;
    int64_t most = sample.time - MAX(waits->began, sample.thread->process->known_since);
    int64_t runnable = MIN((int64_t)wait.runnable, most);
    int64_t blocked = MIN((int64_t)wait.blocked, most - runnable);

    /* A poll during this wait has counted its first part. */
    if (sample.time - runnable - blocked < account->last_poll)
        blocked = MAX(blocked - account->polled_at, 0);
    account->blocked += blocked;
    add(waits, &sample, VIRTPROF__KIND__KIND_BLOCKED, blocked);
    add(waits, &sample, VIRTPROF__KIND__KIND_RUNNABLE, runnable);
}

static bool has_run(const struct task_schedule *before, const struct task_schedule *after)
{
    return before->timeslices != after->timeslices || before->run != after->run;
}

/* Gives the stack of a thread that was asleep from the reading of `schedule` until now. */
static bool find_sleeping(struct offcpu *waits, const struct thread *thread,
                          const struct task_schedule *schedule, struct sample *sample)
{
    struct task_status status;
    struct task_schedule after;

    if (!task_read_status(thread->process->pid, thread->tid, &status))
        return false;
    sample->cpu = status.cpu;
    if (status.state == 'R' || task_has_ended(&status))
        return false;

    struct stack stack = task_stack_read(waits->stack_reader, thread);

    if (!read_schedule(thread, &after) || has_run(schedule, &after))
        return false;
    sample->stack = stack;
    return true;
}

/*
 * A poll lands in a wait with a chance in proportion to its length, so it is fair to charge that
 * wait with all the blocked time that is not yet accounted for.
 */
static void poll_thread(struct offcpu *waits, struct thread *thread, bool are_reported)
{
    struct thread_account *account = &thread->account;
    struct task_schedule now;

    if (thread->process->is_held || !read_schedule(thread, &now))
        return;
    if (!account->since) {
        open_account(thread, &now);
        return;
    }

    struct sample sample = {.time = clock_monotonic(), .thread = thread};

    if (find_sleeping(waits, thread, &now, &sample)) {
        int64_t owed = MAX(sample.time - account->since - (now.run - account->settled.run) -
                               (now.delay - account->settled.delay) - account->blocked,
                           0);

        account->polled_at =
            (now.timeslices == account->timeslices_at_poll ? account->polled_at : 0) + owed;
        account->timeslices_at_poll = now.timeslices;
        account->last_poll = sample.time;
        account->blocked += owed;
        add(waits, &sample, VIRTPROF__KIND__KIND_BLOCKED, owed);
    }
    if (!are_reported) {
        int64_t runnable = now.delay - account->settled.delay;

        add(waits, &sample, VIRTPROF__KIND__KIND_RUNNABLE, runnable - account->runnable);
        account->runnable = runnable;
    }
}

/* A poll also makes the report of that wait complete (see short_stack_copy.h), so the first come
 * sooner. */
static int64_t poll_interval(const struct offcpu *waits, bool are_reported, int64_t now)
{
    int64_t with_reports = MIN((now - waits->began) / 2, POLL_INTERVAL_WITH_REPORTS);

    return are_reported ? MAX(with_reports, POLL_INTERVAL) : POLL_INTERVAL;
}

static int64_t cpu_time(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID) + broker_cpu_time();
}

void offcpu_poll(struct offcpu *waits, bool are_reported)
{
    int64_t before = cpu_time();

    THREAD_EACH (thread, waits->processes)
        poll_thread(waits, thread, are_reported);

    int64_t cost = cpu_time() - before, now = clock_monotonic();
    int64_t pause = (int64_t)MIN((double)cost / waits->share, (double)HOUR);

    waits->earliest_poll = now + pause;
    waits->next_poll = now + MAX(poll_interval(waits, are_reported, now), pause);
}

bool offcpu_may_poll(const struct offcpu *waits)
{
    return clock_monotonic() >= waits->earliest_poll;
}

int64_t offcpu_next_poll(const struct offcpu *waits)
{
    return waits->next_poll;
}
