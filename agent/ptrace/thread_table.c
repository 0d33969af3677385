#include "agent/ptrace/thread_table.h"

#include "common/clock.h"
#include "common/file.h"
#include "probe/platform/credentials.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define BIRTHS_AT_ONCE 256
#define BIRTH_TIMEOUT (20 * MILLISECOND)
/* For whatever the search for births has missed. Without that search, it is all there is. */
#define RECOUNT_INTERVAL SECOND
#define BLIND_RECOUNT_INTERVAL (100 * MILLISECOND)

struct watched_process {
    uint64_t image;
    struct shared_usage pool;
    struct capture_settings capture;
};

struct pending_tids {
    pid_t id;
    int64_t deadline;
};

static bool read_afresh(int fd, char *text, size_t capacity)
{
    ssize_t size = fd < 0 ? -1 : pread(fd, text, capacity - 1, 0);

    text[MAX(size, 0)] = '\0';
    return size > 0;
}

static bool read_thread_file(struct thread_table *threads, struct task_id id, const char *name,
                             int *kept, char *text, size_t capacity)
{
    char path[64];

    if (*kept >= 0)
        return read_afresh(*kept, text, capacity);
    snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", id.pid, id.tid, name);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_read = read_afresh(fd, text, capacity);

    if (is_read && threads->spare_descriptors) {
        threads->spare_descriptors--;
        *kept = take_descriptor(&fd);
    }
    return is_read;
}

bool thread_table_read_usage(struct thread_table *threads, struct watched_thread *thread,
                             struct task_schedule *usage)
{
    struct task_status status;
    char text[80];

    if (!threads->has_schedstat) {
        if (!task_read_status(thread->id.pid, thread->id.tid, &status))
            return false;
        *usage = (struct task_schedule){.run = status.cpu_time};
        return true;
    }
    if (!read_thread_file(threads, thread->id, "schedstat", &thread->schedstat, text, sizeof(text)))
        return false;
    *usage = task_parse_schedule(text);
    return true;
}

static bool differ(struct task_schedule one, struct task_schedule other)
{
    return one.run != other.run || one.timeslices != other.timeslices;
}

/* The first thread stands for its process. It may leave early, or be replaced in an exec. */
static void note_end(struct watched_thread *thread)
{
    struct task_status status;

    thread->has_ended =
        thread->id.tid != thread->id.pid || !task_read_live_process(thread->id.pid, &status);
}

static void read_state(struct thread_table *threads, struct watched_thread *thread)
{
    char text[8 * KIB];

    read_thread_file(threads, thread->id, "status", &thread->status, text, sizeof(text));

    char state = *task_field(text, "State");
    const char *count = task_field(text, "nonvoluntary_ctxt_switches");
    uint64_t preemptions = strtoull(count, NULL, 10);

    if (!state || state == 'Z' || state == 'X')
        note_end(thread);
    thread->is_runnable = state == 'R';
    thread->was_preempted = !*count || preemptions != thread->preemptions;
    thread->preemptions = preemptions;
}

bool thread_table_poll(struct thread_table *threads, struct watched_thread *thread)
{
    struct task_schedule usage;

    if (!thread_table_read_usage(threads, thread, &usage)) {
        note_end(thread);
        return false;
    }
    /* Most threads sleep, and their state costs ten times as much to read. */
    if (thread->is_runnable || differ(usage, thread->seen))
        read_state(threads, thread);
    thread->seen = usage;
    /* One that is stopped again before it has had a CPU would never get anything done. */
    return thread->is_runnable && differ(usage, thread->at_last_stop);
}

struct shared_usage *thread_table_pool(const struct thread_table *threads, pid_t pid)
{
    struct watched_process *process = map_get(&threads->processes, pid);

    return process ? &process->pool : NULL;
}

struct capture_settings *thread_table_capture(const struct thread_table *threads, pid_t pid)
{
    struct watched_process *process = map_get(&threads->processes, pid);

    return process ? &process->capture : NULL;
}

bool thread_table_read_status(struct thread_table *threads, struct task_id id,
                              struct task_status *status)
{
    struct watched_process *process = map_get(&threads->processes, id.pid);

    if (!process || !task_read_status(id.pid, id.tid, status))
        return false;
    if (status->image && status->image != process->image) {
        process->image = status->image;
        event_queue_push(threads->queue,
                         (struct tracer_event){TRACER_EXEC, .task = id, .status = *status});
    }
    return true;
}

/* All the CPU time of a newborn was used while we watched. */
static void add_thread(struct thread_table *threads, struct task_id id, bool is_new_thread)
{
    if (map_get(&threads->threads, id.tid))
        return;

    struct watched_thread *thread = NEW(struct watched_thread);

    *thread = (struct watched_thread){.id = id,
                                      .schedstat = -1,
                                      .status = -1,
                                      .is_runnable = true,
                                      .sampled_at = clock_monotonic()};
    if (!is_new_thread && thread_table_read_usage(threads, thread, &thread->seen))
        thread->cpu_usage.run = thread->seen.run;
    map_put(&threads->threads, id.tid, thread);
}

static void add_threads(struct thread_table *threads, pid_t pid)
{
    AUTO(array) pid_list tids = {0};

    task_list_threads(pid, &tids);
    ARRAY_EACH (tid, &tids)
        add_thread(threads, (struct task_id){pid, *tid}, false);
}

static void add_process(struct thread_table *threads, pid_t pid, uint64_t image)
{
    struct watched_process *process = NEW(struct watched_process);

    process->image = image;
    free(map_remove(&threads->processes, pid));
    map_put(&threads->processes, pid, process);
}

void thread_table_add(struct thread_table *threads, pid_t pid, uint64_t image)
{
    add_process(threads, pid, image);
    add_threads(threads, pid);
}

/* Its threads go at the next update. */
void thread_table_remove(struct thread_table *threads, pid_t pid)
{
    free(map_remove(&threads->processes, pid));
}

static void thread_free(struct thread_table *threads, struct watched_thread *thread)
{
    threads->spare_descriptors += (thread->schedstat >= 0) + (thread->status >= 0);
    descriptor_auto(&thread->schedstat);
    descriptor_auto(&thread->status);
    free(thread);
}

static void drop_ended(struct thread_table *threads)
{
    AUTO(array) ARRAY(struct watched_thread *) ended = {0};

    MAP_EACH (entry, &threads->threads) {
        struct watched_thread *thread = entry->value;

        if (thread->has_ended || !map_get(&threads->processes, thread->id.pid))
            ARRAY_PUSH(&ended, thread);
    }
    ARRAY_EACH (thread, &ended) {
        struct task_id id = (*thread)->id;

        if ((*thread)->has_ended)
            event_queue_push(threads->queue, (struct tracer_event){TRACER_EXIT, .task = id});
        if (id.tid == id.pid)
            thread_table_remove(threads, id.pid);
        thread_free(threads, map_remove(&threads->threads, id.tid));
    }
}

/* False if there is no such thread, which may mean not yet. */
static bool consider_birth(struct thread_table *threads, pid_t tid)
{
    struct task_id id = {task_process_of(tid), tid};
    struct task_status status;

    if (!id.pid || !task_read_status(id.pid, tid, &status))
        return false;

    pid_t origin = id.pid == tid ? status.parent : id.pid;
    const struct watched_process *parent = map_get(&threads->processes, origin);

    if (!parent || map_get(&threads->threads, tid))
        return true;
    /* A child starts with its parent's mappings, so those had better be current. */
    thread_table_read_status(threads, (struct task_id){origin, origin}, &status);
    if (id.pid == tid) {
        add_process(threads, tid, parent->image);
        *thread_table_capture(threads, tid) = parent->capture;
    }
    add_thread(threads, id, true);
    event_queue_push(threads->queue,
                     (struct tracer_event){TRACER_FORK, .task = id, .parent = origin});
    return true;
}

/* Ids are given out in order, so only new ones need a look, however many processes there are. */
static void find_births(struct thread_table *threads, pid_t last_id, int64_t now)
{
    pid_t first =
        MAX(last_id < threads->last_id ? 1 : threads->last_id + 1, last_id - BIRTHS_AT_ONCE);
    size_t kept = 0;

    for (pid_t id = first; id <= last_id; id++)
        ARRAY_PUSH(&threads->pending_tids, (struct pending_tids){id, now + BIRTH_TIMEOUT});
    threads->last_id = last_id;
    ARRAY_EACH (pending_tids, &threads->pending_tids) {
        if (!consider_birth(threads, pending_tids->id) && now < pending_tids->deadline &&
            kept < BIRTHS_AT_ONCE)
            threads->pending_tids.items[kept++] = *pending_tids;
    }
    threads->pending_tids.count = kept;
}

pid_t thread_table_read_last_id(const struct thread_table *threads)
{
    char text[128];

    read_afresh(threads->last_id_file, text, sizeof(text));
    return (pid_t)strtol(strrchr(text, ' ') ?: text, NULL, 10);
}

void thread_table_update(struct thread_table *threads, pid_t last_id, int64_t now)
{
    drop_ended(threads);
    find_births(threads, last_id, now);
    if (now < threads->next_recount)
        return;
    MAP_EACH (entry, &threads->processes) {
        struct watched_thread *first = map_get(&threads->threads, entry->key);

        if (first)
            note_end(first);
        add_threads(threads, (pid_t)entry->key);
    }
    threads->next_recount = now + (last_id ? RECOUNT_INTERVAL : BLIND_RECOUNT_INTERVAL);
}

void thread_table_start(struct thread_table *threads, struct event_queue *queue)
{
    /* Kernels that keep no such account lack the file, or fill it with zeros. */
    AUTO_FREE char *account = file_read_text(KIB, "/proc/self/schedstat");
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    *threads = (struct thread_table){
        .queue = queue,
        .has_schedstat = account && strpbrk(account, "123456789"),
        .spare_descriptors = files.rlim_cur / 4,
        .last_id_file = open("/proc/sys/kernel/ns_last_pid", O_RDONLY | O_CLOEXEC),
    };
    /* This ends with the same number, but some containers show one of their own making. */
    if (threads->last_id_file < 0)
        threads->last_id_file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    threads->last_id = thread_table_read_last_id(threads);
}

void thread_table_release(struct thread_table *threads)
{
    MAP_EACH (entry, &threads->threads)
        thread_free(threads, entry->value);
    MAP_EACH (entry, &threads->processes)
        free(entry->value);
    map_release(&threads->threads);
    map_release(&threads->processes);
    ARRAY_RELEASE(&threads->pending_tids);
    descriptor_auto(&threads->last_id_file);
}
