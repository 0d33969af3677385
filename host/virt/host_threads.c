#include "host/virt/host_threads.h"

#include "common/clock.h"
#include "common/cursor.h"
#include "common/file.h"
#include "common/task.h"
#include "common/text.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

/* Threads beyond this many in one process are not seen. */
#define THREAD_LIMIT 16384
#define COMMAND_LINE_LIMIT MIB

struct host_thread {
    uint64_t run, delay;
    uint32_t cpu;
    bool is_vcpu;
};

static void release_threads(struct map *threads)
{
    MAP_EACH (entry, threads)
        free(entry->value);
    map_release(threads);
}

static void release_processes(struct map *processes)
{
    MAP_EACH (entry, processes) {
        struct host_process *process = entry->value;

        release_threads(&process->threads);
        ARRAY_RELEASE(&process->vcpus);
        free(process);
    }
    map_release(processes);
}

void host_threads_release(struct host_threads *activity)
{
    release_processes(&activity->processes);
    ARRAY_RELEASE(&activity->slices);
}

/* "CPU 0/KVM", "CPU 0/TCG", or "ALL CPUs/TCG" where one thread emulates them all. */
static bool is_vcpu_name(const char *name)
{
    return fnmatch("CPU [0-9]*/*", name, 0) == 0 || text_equal(name, "ALL CPUs/TCG");
}

static void read_uuid(struct host_process *process)
{
    AUTO_FREE char *words = reallocate(NULL, COMMAND_LINE_LIMIT, 1);
    size_t size = task_read_arguments(process->pid, words, COMMAND_LINE_LIMIT);

    for (struct cursor cursor = cursor_over(words, size); cursor_left(&cursor) && !cursor.failed;)
        if (text_equal(cursor_string(&cursor), "-uuid"))
            snprintf(process->uuid, sizeof(process->uuid), "%s", cursor_string(&cursor));
}

/* The kernel says only where a thread last ran, so one that moved is given half on each CPU. */
static void add_slices(struct host_threads *activity, const struct host_process *process,
                       const struct host_thread *before, const struct host_thread *now)
{
    struct slice slice = {process, now->cpu, now->is_vcpu, now->run - before->run,
                          now->delay - before->delay};

    if (before->run && before->cpu != now->cpu) {
        struct slice half = {process, before->cpu, now->is_vcpu, slice.run / 2, slice.delay / 2};

        ARRAY_PUSH(&activity->slices, half);
        slice.run -= half.run;
        slice.delay -= half.delay;
    }
    ARRAY_PUSH(&activity->slices, slice);
}

static void poll_thread(struct host_threads *activity, struct host_process *process, pid_t tid,
                        struct host_thread *thread)
{
    struct task_schedule schedule;
    struct task_status status;

    if (!task_read_schedule(process->pid, tid, &schedule))
        return;

    struct host_thread now = {.run = schedule.run, .delay = schedule.delay};

    if (now.run == thread->run || !task_read_status(process->pid, tid, &status))
        return;
    now.cpu = status.cpu;
    now.is_vcpu = is_vcpu_name(status.name);
    if (tid == process->pid) {
        snprintf(process->name, sizeof(process->name), "%s", status.name);
        process->start = status.start;
        if (status.is_kernel_thread && text_starts_with(status.name, "vhost-"))
            process->employer = (pid_t)strtol(status.name + strlen("vhost-"), NULL, 10);
    }
    if (now.run < thread->run || now.delay < thread->delay) /* its id has been given out again */
        *thread = (struct host_thread){0};
    if (activity->polls)
        add_slices(activity, process, thread, &now);
    *thread = now;
}

static void poll_threads(struct host_threads *activity, struct host_process *process)
{
    AUTO(array) pid_list tids = {0};
    struct map threads = {0};

    task_list_threads(process->pid, &tids);
    tids.count = MIN(tids.count, THREAD_LIMIT);
    process->vcpus.count = 0;
    ARRAY_EACH (tid, &tids) {
        struct host_thread *thread = map_remove(&process->threads, *tid);

        if (map_get(&threads, *tid))
            continue;
        thread = thread ? thread : NEW(struct host_thread);
        map_put(&threads, *tid, thread);
        poll_thread(activity, process, *tid, thread);
        if (thread->is_vcpu)
            ARRAY_PUSH(&process->vcpus, *tid);
    }
    release_threads(&process->threads);
    process->threads = threads;
    if (process->vcpus.count && !*process->uuid)
        read_uuid(process);
}

/* Most processes have not run. Two system calls tell so, however many threads they have. */
static int64_t cpu_time_of(pid_t pid)
{
    clockid_t clock;

    return clock_getcpuclockid(pid, &clock) == 0 ? clock_read(clock) : 0;
}

static int compare_cpus(const void *one, const void *other)
{
    return COMPARE(((const struct slice *)one)->cpu, ((const struct slice *)other)->cpu);
}

void host_threads_poll(struct host_threads *activity)
{
    AUTO(array) pid_list pids = {0};
    struct map processes = {0};

    activity->slices.count = 0;
    task_list_processes(&pids);
    ARRAY_EACH (pid, &pids) {
        struct host_process *process = map_remove(&activity->processes, *pid);
        int64_t cpu_time = cpu_time_of(*pid);

        process = process ? process : NEW(struct host_process);
        map_put(&processes, *pid, process);
        process->pid = *pid;
        process->domain = NULL;
        if (cpu_time != process->cpu_time)
            poll_threads(activity, process);
        process->cpu_time = cpu_time;
    }
    release_processes(&activity->processes);
    activity->processes = processes;
    ARRAY_SORT(&activity->slices, compare_cpus);
    activity->polls++;
}

void host_threads_name_workers(struct host_threads *activity)
{
    MAP_EACH (entry, &activity->processes) {
        struct host_process *process = entry->value;
        const struct host_process *qemu =
            process->employer ? map_get(&activity->processes, process->employer) : NULL;

        if (qemu)
            process->domain = qemu->domain;
    }
}

/* Anyone can start a process that names a domain, but hardly before the domain's own. */
struct host_process *host_threads_find_domain(const struct host_threads *activity, const char *uuid)
{
    struct host_process *oldest = NULL;

    MAP_EACH (entry, &activity->processes) {
        struct host_process *process = entry->value;

        if (process->vcpus.count && text_equal(process->uuid, uuid) &&
            (!oldest || process->start < oldest->start))
            oldest = process;
    }
    return oldest;
}
