#include "agent/ptrace/sample_fairness.h"

#include "agent/ptrace/arch.h"
#include "common/clock.h"

#include <sys/syscall.h>

/* From a tick to our having the CPU, if we get it at once. */
#define SHORT_TIMESLICE (150 * MICROSECOND)
#define FAIRNESS_TIMEOUT (100 * MILLISECOND) /* of CPU time, after which any sample beats none */

/* These bring the scheduler's account up to date, so a turn that is over ends in them. */
static bool may_be_preempted(long call)
{
    return call == SYS_clock_gettime || call == SYS_getrusage || call == SYS_times ||
           call == SYS_sched_yield;
}

/*
 * A sample must be of a moment that the thread did not choose. So it is if the thread was on a CPU,
 * or an interrupt took it off. But one that waited for a CPU in a system call has mostly just woken
 * there, or woken another, unless its wait began at our own tick.
 */
static bool is_unchosen(const struct watched_thread *thread)
{
    const struct task_schedule *before = &thread->seen, *after = &thread->at_last_stop;
    long call = after->timeslices == before->timeslices ? -1 : cpu_last_call(thread->id.tid);
    int64_t lateness = clock_monotonic() - (after->delay - before->delay) - thread->due;

    if (call < 0)
        return true;
    if (!thread->was_preempted)
        return false;
    if (lateness >= 0 && lateness < SHORT_TIMESLICE && !may_be_preempted(call))
        return true;
    return after->run > thread->cpu_usage.run + FAIRNESS_TIMEOUT;
}

/* On a busy machine a thread may get only a moment, and be found where it was the last time. */
static bool has_moved_on(const struct watched_thread *thread, int64_t tick)
{
    int64_t gap = thread->at_last_stop.run - thread->cpu_usage.run;

    return thread->is_pooled || gap < 0 || gap >= tick / 4;
}

bool sample_is_fair(const struct watched_thread *thread, int64_t tick)
{
    return has_moved_on(thread, tick) && is_unchosen(thread);
}
