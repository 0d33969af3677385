#include "agent/uplink/process_list.h"

#include "common/clock.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/platform/credentials.h"

#include <sys/stat.h>
#include <unistd.h>

#define WATCH_TIME (250 * MILLISECOND)
#define PROCESS_LIMIT 1000

static void process_free(Virtprof__Process *process)
{
    free(process->name);
    free(process->user);
    free(process);
}

static char *owner_of(pid_t pid)
{
    uid_t uid;

    return text_copy(task_read_user(pid, &uid) ? access_identify(uid).name : "");
}

static void list_processes(struct process_list *process_list)
{
    AUTO(array) pid_list pids = {0};
    struct task_status status;
    char name[PROCESS_NAME_SIZE];

    task_list_processes(&pids);
    ARRAY_EACH (pid, &pids) {
        if (!task_read_live_process(*pid, &status) || status.is_kernel_thread)
            continue;

        Virtprof__Process *process = NEW(Virtprof__Process);

        task_read_full_name(*pid, status.name, name);
        virtprof__process__init(process);
        process->pid = *pid;
        process->name = text_printable(name);
        process->user = NULL;
        ARRAY_PUSH(&process_list->processes, process);
    }
}

static void read_cpu_times(struct process_list *process_list, int64_t elapsed)
{
    ARRAY_EACH (item, &process_list->processes) {
        Virtprof__Process *process = *item;
        uint64_t time = task_cpu_time((pid_t)process->pid, false);

        if (elapsed && time > process->cpu_ns)
            process->cpu_share = (float)(time - process->cpu_ns) / (float)elapsed;
        process->cpu_ns = MAX(time, process->cpu_ns);
    }
}

static int compare_busy(const void *one, const void *other)
{
    const Virtprof__Process *const *first = one, *const *second = other;

    return COMPARE((*second)->cpu_share, (*first)->cpu_share)
               ?: COMPARE((*second)->cpu_ns, (*first)->cpu_ns);
}

void process_list_take(struct process_list *process_list)
{
    list_processes(process_list);

    int64_t start = clock_monotonic();

    read_cpu_times(process_list, 0);
    usleep(WATCH_TIME / MICROSECOND);
    read_cpu_times(process_list, clock_monotonic() - start);
    ARRAY_SORT(&process_list->processes, compare_busy);
    while (process_list->processes.count > PROCESS_LIMIT)
        process_free(process_list->processes.items[--process_list->processes.count]);
    ARRAY_EACH (process, &process_list->processes)
        (*process)->user = owner_of((pid_t)(*process)->pid);
}

void process_list_release(struct process_list *process_list)
{
    ARRAY_EACH (process, &process_list->processes)
        process_free(*process);
    ARRAY_RELEASE(&process_list->processes);
}
