/* What /proc says of a process or thread. */
#pragma once

#include "common/array.h"
#include "common/clock.h"

#define TASK_NAME_SIZE 16     /* of the kernel's name for a task, its "comm" */
#define PROCESS_NAME_SIZE 256 /* of the file name that the kernel cut that from */

struct task_status {
    char name[TASK_NAME_SIZE];
    char state; /* 'R' running or runnable, 'S' and 'D' waiting, 'Z' and 'X' ended, ... */
    bool is_kernel_thread;
    bool is_exiting; /* its exit may have been told already, though it still runs */
    pid_t parent;
    uint32_t thread_count;
    uint32_t cpu;   /* where it last ran */
    uint64_t start; /* in 10 ms since boot */
    /* In steps of 10 ms. The children are those that it has waited for. */
    int64_t cpu_time, system_time, children_time, children_system_time;
    uint64_t minor_faults, major_faults;
    uint64_t mapped_size;
    uint64_t image; /* stands for where its program lies, so exec changes it; 0 if it has none */
};

#define START_UNIT (10 * MILLISECOND) /* of the time at which a task began */
#define KTHREADD 2                    /* the parent of all kernel threads */
#define WHOLE_PROCESS (-1) /* as a tid: with the sums of all threads, also of those that ended */

/* False if there is no such thread. */
bool task_read_status(pid_t pid, pid_t tid, struct task_status *status);
bool task_has_ended(const struct task_status *status);
/* The status of its main thread; false unless some thread of the process still lives. */
bool task_read_live_process(pid_t pid, struct task_status *status);
/* Whether the kernel's name is so long that it may have been cut. */
bool task_name_may_be_cut(const char *comm);
/* Copies the last part of `path` to `name`, if `comm` is the start of it. */
bool task_complete_name(const char *comm, const char *path, char name[static PROCESS_NAME_SIZE]);
/*
 * A process's name in full, from its command line or its executable. False if `comm` may have been
 * cut and neither has the rest; `name` is then `comm`.
 */
bool task_read_full_name(pid_t pid, const char *comm, char name[static PROCESS_NAME_SIZE]);
/* The path of its executable, also if that has been deleted; or NULL. The caller frees it. */
char *task_read_executable(pid_t pid);
/* The start of its arguments, each of which ends with a zero. Empty ones follow the size returned.
 */
size_t task_read_arguments(pid_t pid, char *arguments, size_t capacity);

/* The text of /proc/TID/status, or NULL. The caller frees it. */
char *task_read_fields(pid_t tid);
/* What follows "key:" in such a text, which may be NULL; "" if it is not there. */
const char *task_field(const char *fields, const char *key);
/* The effective one, as ps shows it. */
bool task_read_user(pid_t pid, uid_t *uid);

/* The process that a thread belongs to, or 0 if it has gone. */
pid_t task_process_of(pid_t tid);
/* The scheduler's clocks of a thread, in nanoseconds. They lag while it runs or is runnable. */
struct task_schedule {
    int64_t run, delay;
    uint64_t timeslices; /* how often it has been given a CPU */
};

bool task_read_schedule(pid_t pid, pid_t tid, struct task_schedule *schedule);
bool task_has_run(const struct task_schedule *before, const struct task_schedule *after);
struct task_schedule task_parse_schedule(char *text);
/* A whole process's, in nanoseconds; 0 if it has gone. */
int64_t task_cpu_time(pid_t pid, bool is_user_only);

/* How far this process's monotonic clock is ahead of the kernel's own, in a time namespace. */
int64_t task_monotonic_offset(void);

/* These append. */
void task_list_processes(pid_list *pids);
void task_list_kernel_threads(pid_list *pids); /* and what else the kernel started; maybe not all */
void task_list_threads(pid_t pid, pid_list *tids);
void task_list_descriptors(pid_t tid, pid_list *descriptors);
