/*
 * The threads that the tracing thread watches. As they are not traced between stops, the kernel
 * tells nothing of them: their use of the CPU, and every birth, exec and exit, is read from /proc.
 */
#pragma once

#include "agent/ptrace/event_queue.h"

/* How a thread's CPU time is shared out among its samples. */
struct cpu_usage {
    int64_t run; /* at the last sample */
    int64_t usual_gap, owed;
    int64_t memory; /* how many gaps the usual one is the average of */
};

struct watched_thread {
    struct task_id id;
    int schedstat, status; /* kept open while descriptors are plentiful; or -1 */
    bool has_ended;

    /* As of the last look. While a thread is on a CPU, its run time lags by up to a kernel tick. */
    struct task_schedule seen;
    bool is_runnable;
    bool was_preempted; /* since the look before */
    uint64_t preemptions;

    int64_t due; /* the tick for which it was last asked to stop */
    struct task_schedule at_last_stop;
    struct cpu_usage cpu_usage;
    int64_t sampled_at;
    bool is_pooled; /* some of its time has gone to its process's pool since then */
};

/*
 * A thread that runs in rare bursts may never be caught. So such threads of a process share one
 * account, and the samples of any stand for the time of all.
 */
struct shared_usage {
    int64_t run;
    struct cpu_usage cpu_usage;
};

struct thread_table {
    struct event_queue *queue;
    struct map processes; /* by PID */
    struct map threads;   /* struct watched_thread, by tid */
    bool has_schedstat;
    size_t spare_descriptors;

    int last_id_file;
    pid_t last_id;                           /* that the kernel had given out, at the last search */
    ARRAY(struct pending_tids) pending_tids; /* ids that are given out, but not in /proc yet */
    int64_t next_recount;
};

void thread_table_start(struct thread_table *threads, struct event_queue *queue);
void thread_table_release(struct thread_table *threads);

/* `image` is that of the program whose mappings the agent knows. */
void thread_table_add(struct thread_table *threads, pid_t pid, uint64_t image);
void thread_table_remove(struct thread_table *threads, pid_t pid);

/* The id that the kernel gave out last, or 0. Read it before adding processes, then update. */
pid_t thread_table_read_last_id(const struct thread_table *threads);
/* Adds the threads and children born up to `last_id`, and drops those that have ended. */
void thread_table_update(struct thread_table *threads, pid_t last_id, int64_t now);

/* Whether a thread is runnable now, and has run since it was last stopped. */
bool thread_table_poll(struct thread_table *threads, struct watched_thread *thread);
bool thread_table_read_usage(struct thread_table *threads, struct watched_thread *thread,
                             struct task_schedule *usage);
/* These two give NULL if the process is no longer watched. A child starts with its parent's
 * settings. */
struct shared_usage *thread_table_pool(const struct thread_table *threads, pid_t pid);
struct capture_settings *thread_table_capture(const struct thread_table *threads, pid_t pid);
/* Also queues an event, if the process has started another program. */
bool thread_table_read_status(struct thread_table *threads, struct task_id id,
                              struct task_status *status);
