/*
 * The processes that are being profiled. This has the last word on what is a target: samplers may
 * see more, and ask here. It is filled from /proc, and kept current by the kernel's records.
 */
#pragma once

#include "agent/runtime/process_runtimes.h"
#include "agent/target/cpu_accounts.h"
#include "agent/target/process_labels.h"
#include "agent/target/selection.h"
#include "common/map.h"
#include "common/task.h"

struct process;

/* A wait that another thread ended. */
struct ended_wait {
    int64_t time;
    uint64_t futex, site; /* the second is a hash of its innermost frames */
    pid_t holder;         /* for whom it waited longest */
};

/* How much of a thread's time has been told so far. */
struct thread_account {
    /* For the guest's clocks. */
    bool was_sampled, knows_delay;
    uint64_t readings;
    int64_t delay;

    /* For the duty cycle. */
    bool is_unjudged; /* it was sampled since `judged` */
    struct task_schedule judged;
    uint64_t births; /* of threads and children that it made */
    int64_t births_since;

    int64_t vcpu_delay; /* as last told, or 0 */

    /* For off-CPU time. */
    int64_t since;                /* 0 until the account is opened */
    struct task_schedule settled; /* its clocks then */
    int64_t blocked, runnable;
    int64_t last_poll, polled_at; /* when it was last found asleep, and that wait's length then */
    uint64_t timeslices_at_poll;
    struct task_schedule noted; /* by offcpu_note_clocks() */
    struct ended_wait last_wait;
};

struct thread {
    struct process *process;
    pid_t tid;
    char name[TASK_NAME_SIZE];
    int64_t ended;       /* or 0 */
    void *attached;      /* the sampler's; freed with the thread */
    uint64_t page_tried; /* the last at which a copy of its stack stopped short */
    bool is_vcpu;        /* it has been seen in guest mode */
    struct thread_account account;
};

struct process {
    pid_t pid;
    char name[PROCESS_NAME_SIZE];
    bool is_name_cut;    /* it may be, and /proc did not have the rest */
    uint64_t start;      /* in 10 ms since boot */
    int64_t known_since; /* an older record of this PID's birth is ignored */
    int64_t ended;       /* or 0 */
    bool is_held;        /* the command to profile, while it is still a copy of this program */
    bool is_in_exec;     /* its registers may still be the old program's */
    bool was_explained;  /* as a domain: what cannot be seen of it has been told */
    struct process_labels labels;
    struct address_space *space;
    struct process_runtimes runtimes;
    struct cpu_account *cpu_account; /* NULL if the table has none, or wants only some threads */
    struct map threads;              /* by tid */
    size_t live_threads;
};

/* How the table keeps the samplers in step. */
struct process_watcher {
    /* `is_born`: a target has just forked it, so it has inherited whatever was attached. */
    bool (*attach)(void *context, pid_t pid, bool is_born, struct error *error);
    void (*detach)(void *context, pid_t pid);
    void *context;
};

struct process_table {
    struct map processes; /* by PID. Those that have ended stay a moment, for their last samples. */
    size_t live_count;
    uint64_t total_count;
    const struct selection *selection;
    struct selection unmatched; /* the part of it that no process has matched yet */
    struct map undecided; /* a set of PIDs: the name at exec was cut, and their files will tell */
    struct module_cache *modules;
    struct cpu_accounts *cpu_accounts; /* or NULL */
    struct runtime_host *runtimes;     /* or NULL */
    uint64_t young_from; /* one that began since then, in 10 ms since boot, should have been seen */
    int64_t label_interval; /* the longest for which labels may be stale */
    bool is_told_of_moves;  /* between cgroups, through process_table_doubt_labels() */
    struct process_watcher watcher;
    struct map refused; /* PID to start time: what is not worth trying again */
    uint64_t refusal_count;
};

/* Points `item` at each thread of each process in turn. `break` acts as `continue`. */
#define THREAD_EACH(item, table)                                          \
    MAP_EACH (process_, &(table)->processes)                              \
        MAP_EACH (thread_, &((struct process *)process_->value)->threads) \
            for (struct thread * (item) = thread_->value; (item); (item) = NULL)

void process_table_release(struct process_table *table);

/* Attaches to a running process. One that has gone fails with the code ESRCH. */
struct process *process_table_adopt(struct process_table *table, pid_t pid, struct error *error);
/* Warns that a process is being left out, and remembers not to try it again. */
void process_table_refuse(struct process_table *table, pid_t pid, const struct error *why);
/* Adopts what the selection has come to match, and descendants that no record has told of. */
void process_table_search(struct process_table *table);
/* Reads a process's threads, name and mappings again, when records were lost or there are none. */
void process_table_reload(struct process_table *table, struct process *process);
void process_table_reload_all(struct process_table *table);
/* Has every process's labels read again within their interval. */
void process_table_doubt_labels(struct process_table *table, int64_t now);
/* Forgets the threads and processes that ended a while before `now`. */
void process_table_sweep(struct process_table *table, int64_t now);

/* Appends the PIDs of those that have not ended. */
void process_table_list_live(const struct process_table *table, pid_list *pids);
/* NULL if it is no target. */
struct process *process_table_find(const struct process_table *table, pid_t pid);
/* The thread that a sample belongs to, or NULL if it is not wanted. */
struct thread *process_table_thread(struct process_table *table, pid_t pid, pid_t tid);

/* What the kernel tells, of any process. Times are on the monotonic clock. */
struct task_id {
    pid_t pid, tid;
};

void process_table_forked(struct process_table *table, struct task_id parent, struct task_id child,
                          int64_t time);
void process_table_named(struct process_table *table, struct task_id task, const char *name,
                         bool by_exec, int64_t time);
void process_table_mapped(struct process_table *table, pid_t pid, const struct mapping *mapping,
                          int64_t time);
void process_table_exited(struct process_table *table, struct task_id task, int64_t time);
