/*
 * Stopping a thread for a moment.
 *
 * A thread is seized for each stop and let go straight after. In between it is not traced at all:
 * its signals, forks and execs never wait for the agent, and a debugger may attach. If the agent
 * dies during a stop, the kernel ends it, and delivers any signal that was held up.
 *
 * The kernel takes ptrace requests only from the thread that seized, so all of this is for one
 * thread, which must have called stop_timer_start().
 */
#pragma once

#include "agent/target/process_table.h"
#include "agent/unwind/snapshot.h"
#include "common/error.h"

#include <time.h>

/*
 * Interrupts the calling thread's waits whenever the monotonic clock is at a multiple of
 * `interval`, and blocks its other signals.
 */
bool stop_timer_start(timer_t *timer, int64_t interval, struct error *error);

/* Returns 0 or an errno. The thread stops when it next has a CPU, which may take milliseconds. */
int stop_request(struct task_id id);

enum stop_kind {
    STOP_REQUESTED,
    STOP_CALL_ENTRY, /* these two come only after stop_repeat_call() */
    STOP_CALL_EXIT,
    STOP_OTHER, /* for a signal, or for job control */
};

struct stop {
    pid_t tid;
    enum stop_kind kind;
    int signal; /* that the thread was about to take, or 0 */
};

/* With `may_wait`, until the timer. On failure errno is ECHILD if no stop can come. */
bool stop_collect(bool may_wait, struct stop *stop);
/* For a thread that has not stopped: whether it has ended instead. If so, its parent is told. */
bool stop_is_void(pid_t tid);
/* Likewise for all that ended while seized. Until then, their parents and any exec wait for us. */
void stop_reap_ended(void);

/* False if the thread has been killed. */
bool stop_read(const struct stop *stop, uint8_t stack[static SNAPSHOT_STACK_LIMIT],
               struct snapshot *snapshot);
/* Adds the frames on an interpreter's heap to a snapshot, which then uses `room`. */
void stop_capture(const struct stop *stop, const struct capture_settings *settings,
                  struct capture *room, struct snapshot *snapshot);
void stop_release(const struct stop *stop);
/*
 * In place of a release: makes the call that the thread is leaving start again. It stays seized,
 * and stops at the call's entry, from which stop_enter_call() takes it to the exit.
 */
void stop_repeat_call(const struct stop *stop);
void stop_enter_call(const struct stop *stop);
