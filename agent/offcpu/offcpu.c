#include "agent/offcpu/offcpu.h"

#include "agent/broker/client.h"
#include "agent/offcpu/lock_names.h"
#include "common/clock.h"
#include "common/hash.h"
#include "proto/label_set.h"

#include <inttypes.h>
#include <stdio.h>

/* Off the round numbers, so as not to keep in step with a program's own timers. */
#define POLL_INTERVAL (SECOND / 199)
#define POLL_INTERVAL_WITH_REPORTS SECOND
#define LARGEST_SHARE 0.03 /* of a core, for polls */
#define SITE_FRAMES 20     /* reach past the kernel and the C library */

struct offcpu {
    struct process_table *processes;
    struct batcher *batcher;
    struct task_stack_reader *stack_reader;
    struct wakers *wakers;
    struct lock_names locks;
    double share;
    int64_t began; /* no report may reach back before this */
    int64_t next_poll, earliest_poll;
    int64_t noted_at, cost_of_noting; /* 0 once the noted clocks have been used */
};

struct offcpu *offcpu_new(struct process_table *processes, struct stack_walker *walker,
                          struct batcher *batcher, double limit)
{
    struct offcpu *waits = NEW(struct offcpu);

    *waits = (struct offcpu){processes, batcher, task_stack_reader_new(walker), wakers_new(),
                             .began = INT64_MAX};
    waits->share = limit ? MIN(limit / 2, LARGEST_SHARE) : LARGEST_SHARE;
    return waits;
}

void offcpu_free(struct offcpu *waits)
{
    if (!waits)
        return;
    task_stack_reader_free(waits->stack_reader);
    wakers_free(waits->wakers);
    lock_names_release(&waits->locks);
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

static int64_t cpu_time(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID) + broker_cpu_time();
}

void offcpu_note_clocks(struct offcpu *waits)
{
    int64_t before = cpu_time();

    THREAD_EACH (thread, waits->processes)
        read_schedule(thread, &thread->account.noted);
    waits->noted_at = clock_monotonic();
    waits->cost_of_noting = cpu_time() - before;
}

void offcpu_begin(struct offcpu *waits, int64_t time)
{
    struct task_schedule schedule;

    waits->began = waits->next_poll = MAX(time, waits->noted_at);
    THREAD_EACH (thread, waits->processes) {
        if (!read_schedule(thread, &schedule))
            continue;
        open_account(thread, &schedule);
        if (!task_has_run(&thread->account.noted, &schedule))
            thread->account.since = waits->began;
    }
    waits->noted_at = waits->cost_of_noting = 0;
}

static void add_runnable(struct offcpu *waits, struct sample sample, int64_t length)
{
    sample.kind = VIRTPROF__KIND__KIND_RUNNABLE;
    sample.weight = length;
    if (length > 0)
        batcher_add(waits->batcher, &sample);
}

/* A part of the time that a thread was blocked. */
struct blocked_part {
    int64_t length;
    struct waiting_stack waiting;
    bool was_polled;           /* so other parts of the same wait may be in other samples */
    const struct waker *waker; /* or NULL */
    int64_t began;             /* of the whole wait, if it has a waker */
};

/* Java's monitors wait by several ways, so beneath Java code only that counts. */
static uint64_t site_of(struct stack stack)
{
    size_t first = 0;

    while (first < stack.count && !frame_is_java(stack.frames[first]))
        first++;
    first = first < stack.count ? first : 0;
    return hash_bytes(stack.frames + first,
                      MIN(stack.count - first, SITE_FRAMES) * sizeof(*stack.frames));
}

/*
 * A lock goes from waiter to waiter, so most are woken by one that has only just got it. If the
 * waker itself waited there for most of this wait, the holder is the one that it waited for.
 */
static pid_t find_holder(const struct sample *sample, const struct blocked_part *part,
                         uint64_t futex)
{
    struct ended_wait wakers = part->waker->own_wait, *own = &sample->thread->account.last_wait;

    *own = (struct ended_wait){sample->time, futex, site_of(part->waiting.stack), part->waker->tid};
    if (((futex && futex == wakers.futex) || own->site == wakers.site) &&
        wakers.time - part->began > sample->time - wakers.time &&
        wakers.holder != sample->thread->tid)
        own->holder = wakers.holder;
    return own->holder;
}

static void add_number(struct buffer *attributes, const char *key, uint64_t number)
{
    char digits[24];

    snprintf(digits, sizeof(digits), "%" PRIu64, number);
    label_set_add(attributes, key, digits);
}

static void add_blocked(struct offcpu *waits, struct sample sample, const struct blocked_part *part)
{
    struct thread_account *account = &sample.thread->account;
    AUTO(buffer) struct buffer attributes = {0};

    if (part->length <= 0)
        return;
    account->blocked += part->length;

    uint64_t futex = lock_names_describe(&waits->locks, sample.thread, &part->waiting, &attributes);

    if (part->was_polled)
        add_number(&attributes, ATTRIBUTE_WAIT, account->timeslices_at_poll);
    if (part->waker && part->waker->tid)
        add_number(&attributes, ATTRIBUTE_HOLDER, find_holder(&sample, part, futex));
    if (part->waker)
        buffer_printf(&attributes, "%s", part->waker->attributes);
    sample.kind = VIRTPROF__KIND__KIND_BLOCKED;
    sample.weight = part->length;
    sample.attributes = attributes.size ? buffer_text(&attributes) : NULL;
    sample.waker_stack = part->waker ? &part->waker->stack : NULL;
    batcher_add(waits->batcher, &sample);
}

void offcpu_add_wake_up(struct offcpu *waits, const struct wake_up *wake_up)
{
    wakers_add(waits->wakers, wake_up);
}

void offcpu_add_report(struct offcpu *waits, struct sample sample, struct wait_report report)
{
    struct thread_account *account = &sample.thread->account;
    int64_t most = sample.time - MAX(waits->began, sample.thread->process->known_since);
    int64_t runnable = MIN((int64_t)report.lengths.runnable, most);
    struct blocked_part part = {
        .length = MIN((int64_t)report.lengths.blocked, most - runnable),
        .waiting = waiting_stack_of(sample.stack, report.user),
        .waker = wakers_take(waits->wakers, report.wake_up),
    };

    /* A poll during this wait has counted its first part, which needs this one for its waker. */
    part.began = sample.time - runnable - part.length;
    part.was_polled = part.length > 0 && part.began < account->last_poll;
    if (part.was_polled)
        part.length = MAX(part.length - account->polled_at, 1);
    add_blocked(waits, sample, &part);
    add_runnable(waits, sample, runnable);
}

/* Gives the stack of a thread that was asleep from the reading of `schedule` until now. */
static bool find_sleeping(struct offcpu *waits, const struct task_schedule *schedule,
                          struct sample *sample, struct waiting_stack *waiting)
{
    const struct thread *thread = sample->thread;
    struct task_status status;
    struct task_schedule after;

    if (!task_read_status(thread->process->pid, thread->tid, &status))
        return false;
    sample->cpu = status.cpu;
    if (status.state == 'R' || task_has_ended(&status))
        return false;
    *waiting = task_stack_read(waits->stack_reader, thread);
    if (!read_schedule(thread, &after) || task_has_run(schedule, &after))
        return false;
    sample->stack = waiting->stack;
    return true;
}

/*
 * A poll lands in a wait with a chance in proportion to its length, so it is fair to charge that
 * wait with all the blocked time that is not yet accounted for.
 */
static void poll_thread(struct offcpu *waits, struct thread *thread, bool are_reported, int64_t end)
{
    struct thread_account *account = &thread->account;
    struct task_schedule now;

    if (thread->process->is_held || !read_schedule(thread, &now))
        return;
    if (!account->since) {
        open_account(thread, &now);
        return;
    }
    if (account->since >= end || (waits->noted_at && task_has_run(&account->noted, &now)))
        return;

    int64_t time = clock_monotonic();
    struct sample sample = {.time = MIN(time, end), .thread = thread};
    struct blocked_part part = {.was_polled = are_reported};
    /* The thread's clocks run on after the end, for as long as this poll is late. */
    double within = (double)(sample.time - account->since) / (double)MAX(time - account->since, 1);
    int64_t used = (int64_t)(within * (double)(now.run - account->settled.run));
    int64_t runnable = (int64_t)(within * (double)(now.delay - account->settled.delay));

    if (find_sleeping(waits, &now, &sample, &part.waiting)) {
        int64_t owed = MAX(sample.time - account->since - used - runnable - account->blocked, 0);

        account->polled_at =
            (now.timeslices == account->timeslices_at_poll ? account->polled_at : 0) + owed;
        account->timeslices_at_poll = now.timeslices;
        account->last_poll = sample.time;
        part.length = owed;
        add_blocked(waits, sample, &part);
    }
    if (!are_reported) {
        add_runnable(waits, sample, runnable - account->runnable);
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

void offcpu_poll(struct offcpu *waits, bool are_reported, int64_t end)
{
    int64_t before = cpu_time();

    THREAD_EACH (thread, waits->processes)
        poll_thread(waits, thread, are_reported, end);

    int64_t cost = waits->cost_of_noting + cpu_time() - before, now = clock_monotonic();
    int64_t pause = (int64_t)MIN((double)cost / waits->share, (double)HOUR);

    waits->noted_at = waits->cost_of_noting = 0;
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
