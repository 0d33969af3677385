#include "agent/offcpu/offcpu.h"

#include "agent/offcpu/task_stack.h"
#include "common/clock.h"

/* Off the round numbers, so as not to keep in step with a program's own timers. */
#define LOOK_INTERVAL (SECOND / 199)
#define LOOK_INTERVAL_WITH_REPORTS SECOND
#define LARGEST_SHARE 0.03 /* of a core, for looks */

struct waits {
    struct process_table *processes;
    struct batcher *batcher;
    struct peeker *peeker;
    double share;
    int64_t began, next_look;
    int64_t reports_began; /* no report may reach back before this */
};

struct waits *waits_new(struct process_table *processes, struct stack_walker *walker,
                        struct batcher *batcher, double limit)
{
    struct waits *waits = NEW(struct waits);

    *waits = (struct waits){processes, batcher, peeker_new(walker), .reports_began = INT64_MAX};
    waits->share = limit ? MIN(limit / 2, LARGEST_SHARE) : LARGEST_SHARE;
    return waits;
}

void waits_free(struct waits *waits)
{
    if (!waits)
        return;
    peeker_free(waits->peeker);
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

void waits_begin(struct waits *waits, int64_t time)
{
    struct task_schedule schedule;

    waits->began = waits->reports_began = waits->next_look = time;
    THREAD_EACH (thread, waits->processes)
        if (read_schedule(thread, &schedule))
            open_account(thread, &schedule);
}

void waits_hand_over(struct waits *waits)
{
    waits->reports_began = clock_monotonic();
    THREAD_EACH (thread, waits->processes)
        thread->account.looked_at = 0;
}

static void add(struct waits *waits, struct sample *sample, Virtprof__Kind kind, int64_t length)
{
    sample->kind = kind;
    sample->weight = length;
    if (length > 0)
        batcher_add(waits->batcher, sample);
}

void waits_add_report(struct waits *waits, struct sample sample, const struct delays *delays)
{
    struct thread_account *account = &sample.thread->account;
    int64_t most = sample.time - MAX(waits->reports_began, sample.thread->process->known_since);
    int64_t runnable = MIN((int64_t)delays->runnable, most);
    int64_t blocked = MIN((int64_t)delays->blocked, most - runnable);

    /* A look during this wait has counted its first part. */
    if (sample.time - runnable - blocked < account->last_look)
        blocked = MAX(blocked - account->looked_at, 0);
    account->blocked += blocked;
    add(waits, &sample, VIRTPROF__KIND__KIND_BLOCKED, blocked);
    add(waits, &sample, VIRTPROF__KIND__KIND_RUNNABLE, runnable);
}

static bool has_run(const struct task_schedule *before, const struct task_schedule *after)
{
    return before->turns != after->turns || before->run != after->run;
}

/* Gives the stack of a thread that was asleep from the reading of `schedule` until now. */
static bool find_sleeping(struct waits *waits, const struct thread *thread,
                          const struct task_schedule *schedule, struct sample *sample)
{
    struct task_status status;
    struct task_schedule after;

    if (!task_read_status(thread->process->pid, thread->tid, &status))
        return false;
    sample->cpu = status.cpu;
    if (status.state == 'R' || task_has_ended(&status))
        return false;

    struct stack stack = peek_at(waits->peeker, thread);

    if (!read_schedule(thread, &after) || has_run(schedule, &after))
        return false;
    sample->stack = stack;
    return true;
}

/*
 * A look lands in a wait with a chance in proportion to its length, so it is fair to charge that
 * wait with all the blocked time that is not yet accounted for.
 */
static void look_at(struct waits *waits, struct thread *thread, bool are_reported)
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

        account->looked_at = (now.turns == account->turns_at_look ? account->looked_at : 0) + owed;
        account->turns_at_look = now.turns;
        account->last_look = sample.time;
        account->blocked += owed;
        add(waits, &sample, VIRTPROF__KIND__KIND_BLOCKED, owed);
    }
    if (!are_reported) {
        int64_t runnable = now.delay - account->settled.delay;

        add(waits, &sample, VIRTPROF__KIND__KIND_RUNNABLE, runnable - account->runnable);
        account->runnable = runnable;
    }
}

/* A look also makes the report of that wait whole (see short_stack_copy.h), so the first come
 * sooner. */
static int64_t look_interval(const struct waits *waits, bool are_reported, int64_t now)
{
    int64_t with_reports = MIN((now - waits->began) / 2, LOOK_INTERVAL_WITH_REPORTS);

    return are_reported ? MAX(with_reports, LOOK_INTERVAL) : LOOK_INTERVAL;
}

void waits_look(struct waits *waits, bool are_reported)
{
    int64_t before = clock_read(CLOCK_THREAD_CPUTIME_ID);

    THREAD_EACH (thread, waits->processes)
        look_at(waits, thread, are_reported);

    int64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - before, now = clock_monotonic();
    int64_t pause = (int64_t)MIN((double)cost / waits->share, (double)HOUR);

    waits->next_look = now + MAX(look_interval(waits, are_reported, now), pause);
}

int64_t waits_next_look(const struct waits *waits)
{
    return waits->next_look;
}
