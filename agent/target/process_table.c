#include "agent/target/process_table_internal.h"

#include "agent/broker/client.h"
#include "common/clock.h"
#include "common/log.h"
#include "probe/assessment.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A process goes on running in the kernel after its exit is told, to free its memory. */
#define EXIT_GRACE_TIME (2 * SECOND)
#define REFUSALS_TOLD 5
#define REFUSALS_KEPT 65536

void thread_set_name(char name[static TASK_NAME_SIZE], const char *text)
{
    snprintf(name, TASK_NAME_SIZE, "%.*s", TASK_NAME_SIZE - 1, text);
}

bool process_has_comm(const struct process *process, const char *comm)
{
    return strncmp(process->name, comm, TASK_NAME_SIZE - 1) == 0;
}

void process_name_account(const struct process *process)
{
    if (process->cpu_account)
        cpu_account_name(process->cpu_account, process->name, process->start);
}

void process_open_account(struct process_table *table, struct process *process, pid_t parent,
                          enum account_opening opening)
{
    if (table->cpu_accounts && !selection_limits(table->selection, process->pid))
        process->cpu_account = cpu_account_open(table->cpu_accounts, process->pid, parent, opening);
    process_name_account(process);
}

void process_set_name(struct process_table *table, struct process *process, const char *comm)
{
    process->is_name_cut = !task_read_full_name(process->pid, comm, process->name);
    selection_remove_matched(&table->unmatched, process->pid, comm);
    process_name_account(process);
}

static void thread_free(struct thread *thread)
{
    free(thread->attached);
    free(thread);
}

static void process_free(struct process *process)
{
    MAP_EACH (entry, &process->threads)
        thread_free(entry->value);
    map_release(&process->threads);
    process_labels_release(&process->labels);
    process_runtimes_release(&process->runtimes);
    address_space_free(process->space);
    if (process->cpu_account)
        cpu_account_close(process->cpu_account);
    free(process);
}

void process_table_release(struct process_table *table)
{
    MAP_EACH (entry, &table->processes)
        process_free(entry->value);
    map_release(&table->processes);
    map_release(&table->refused);
    map_release(&table->undecided);
    selection_release_unmatched(&table->unmatched);
}

void process_table_list_live(const struct process_table *table, pid_list *pids)
{
    MAP_EACH (entry, &table->processes)
        if (!((struct process *)entry->value)->ended)
            ARRAY_PUSH(pids, (pid_t)entry->key);
}

struct process *process_table_find(const struct process_table *table, pid_t pid)
{
    return map_get(&table->processes, pid);
}

struct thread *process_start_thread(struct process_table *table, struct process *process, pid_t tid,
                                    const char *name)
{
    struct thread *thread = map_get(&process->threads, tid);
    bool was_live = thread && !thread->ended;

    if (!thread) {
        thread = NEW(struct thread);
        map_put(&process->threads, tid, thread);
    }
    if (!was_live) {
        free(thread->attached);
        *thread = (struct thread){.process = process, .tid = tid};
        table->live_count += process->live_threads++ == 0;
        process->ended = 0;
    }
    thread_set_name(thread->name, name);
    return thread;
}

void process_end_thread(struct process_table *table, struct thread *thread, int64_t time)
{
    struct process *process = thread->process;

    if (thread->ended)
        return;
    thread->ended = time;
    if (process->cpu_account)
        cpu_account_end_thread(process->cpu_account);
    if (--process->live_threads == 0) {
        process->ended = time;
        table->live_count--;
    }
}

static void end_threads(struct process_table *table, struct process *process, int64_t time)
{
    MAP_EACH (entry, &process->threads)
        process_end_thread(table, entry->value, time);
}

void process_forget(struct process_table *table, struct process *process)
{
    end_threads(table, process, clock_monotonic());
    table->watcher.detach(table->watcher.context, process->pid);
    map_remove(&table->processes, process->pid);
    process_free(process);
}

void process_take_space(struct process_table *table, struct process *process,
                        struct address_space *space)
{
    process_runtimes_release(&process->runtimes);
    address_space_free(process->space);
    process->space = space;
    process->runtimes =
        (struct process_runtimes){.host = table->runtimes, .space = space, .pid = process->pid};
}

struct process *process_add(struct process_table *table, pid_t pid, struct address_space *space,
                            int64_t time)
{
    struct process *process = NEW(struct process);

    *process = (struct process){.pid = pid, .known_since = time, .ended = time};
    process_take_space(table, process, space);
    process->start = (time + clock_read(CLOCK_BOOTTIME) - clock_monotonic()) / START_UNIT;
    process->labels.longest_interval = table->label_interval;
    process->labels.may_settle = table->is_told_of_moves;
    process_labels_restart(&process->labels, time);
    map_put(&table->processes, pid, process);
    table->total_count++;
    return process;
}

/* One that is exiting must not be started: no record may be left to end it. */
static bool read_live_thread(pid_t pid, pid_t tid, struct task_status *status)
{
    return task_read_status(pid, tid, status) && !task_has_ended(status) && !status->is_exiting;
}

static void load_threads(struct process_table *table, struct process *process)
{
    AUTO(array) pid_list tids = {0};
    AUTO(map) struct map running = {0};
    int64_t now = clock_monotonic();

    task_list_threads(process->pid, &tids);
    ARRAY_EACH (tid, &tids) {
        struct task_status status;

        if (selection_wants_thread(table->selection, process->pid, *tid) &&
            read_live_thread(process->pid, *tid, &status))
            map_put(&running, *tid, process_start_thread(table, process, *tid, status.name));
    }
    MAP_EACH (entry, &process->threads)
        if (!map_get(&running, entry->key))
            process_end_thread(table, entry->value, now);
}

struct process *process_table_adopt(struct process_table *table, pid_t pid, struct error *error)
{
    AUTO(address_space) struct address_space *space = address_space_new(table->modules, pid);
    struct process *earlier = process_table_find(table, pid);
    struct task_status status;

    if (earlier)
        process_forget(table, earlier);
    if (!task_read_live_process(pid, &status)) {
        error_system(error, ESRCH, "cannot profile %d", pid);
        return NULL;
    }
    /* Events first and /proc second, so that whatever changes in between is told by a record. */
    if (!table->watcher.attach(table->watcher.context, pid, false, error))
        return NULL;
    if (!status.is_kernel_thread && !address_space_load(space)) {
        broker_explain_refusal(pid, SAMPLER_TIMER, errno == ENOENT ? ESRCH : errno, error);
        table->watcher.detach(table->watcher.context, pid);
        return NULL;
    }

    struct process *process = process_add(table, pid, TAKE(space), clock_monotonic());

    process_set_name(table, process, status.name);
    /* Now, for the sake of children that are gone by the time that their samples are read. */
    process_labels_refresh(&process->labels, pid, process->name, process->known_since);
    process->start = status.start;
    process_open_account(table, process, status.parent,
                         status.start >= table->young_from ? ACCOUNT_LATE : ACCOUNT_FROM_NOW);
    load_threads(table, process);
    process_runtimes_adopt(&process->runtimes);
    return process;
}

/* The map holds pointers, and none may be NULL. */
static void *refusal_mark(pid_t pid)
{
    struct task_status status = {0};

    task_read_status(pid, pid, &status);
    return (void *)(uintptr_t)(status.start + 1);
}

void process_table_refuse(struct process_table *table, pid_t pid, const struct error *why)
{
    if (table->refused.count >= REFUSALS_KEPT)
        map_release(&table->refused);
    map_put(&table->refused, pid, refusal_mark(pid));
    if (++table->refusal_count <= REFUSALS_TOLD)
        log_retry(why);
    else if (table->refusal_count == REFUSALS_TOLD + 1)
        log_warning("more processes cannot be profiled; the report will give their number");
}

struct process *process_try_adopting(struct process_table *table, pid_t pid)
{
    void *refusal = map_get(&table->refused, pid);
    struct error error;

    if (refusal && refusal == refusal_mark(pid))
        return NULL;

    struct process *process = process_table_adopt(table, pid, &error);

    if (!process && error.code != ESRCH)
        process_table_refuse(table, pid, &error);
    return process;
}

void process_table_search(struct process_table *table)
{
    AUTO(array) pid_list found = {0};

    broker_read_pids(broker_ask((struct broker_call){.request = REQUEST_FIND}).body, &found);
    ARRAY_EACH (pid, &found) {
        const struct process *earlier = process_table_find(table, *pid);

        /* A target may have moved to a cgroup, and one that is refused is a match all the same. */
        selection_remove_matched(&table->unmatched, *pid, NULL);
        /* One that has just ended is in /proc for a moment longer. */
        if (!earlier || (earlier->ended && earlier->start + 1 < (uintptr_t)refusal_mark(*pid)))
            process_try_adopting(table, *pid);
    }
}

void process_table_reload(struct process_table *table, struct process *process)
{
    struct task_status status;

    /* A start time taken from a record is a little late, never early. */
    if (!task_read_live_process(process->pid, &status) || status.start > process->start) {
        end_threads(table, process, clock_monotonic());
        return;
    }
    if (!process_has_comm(process, status.name) || process->is_name_cut)
        process_set_name(table, process, status.name);
    load_threads(table, process);
    if (!status.is_kernel_thread)
        address_space_load(process->space);
    process_runtimes_prepare(&process->runtimes);
}

void process_table_reload_all(struct process_table *table)
{
    MAP_EACH (entry, &table->processes) {
        struct process *process = entry->value;

        process->is_held = false;
        if (!process->ended)
            process_table_reload(table, process);
    }
    process_table_search(table);
}

void process_table_doubt_labels(struct process_table *table, int64_t now)
{
    MAP_EACH (entry, &table->processes) {
        struct process_labels *labels = &((struct process *)entry->value)->labels;

        labels->next_reading = MIN(labels->next_reading, now + table->label_interval);
    }
}

void process_table_sweep(struct process_table *table, int64_t now)
{
    AUTO(array) ARRAY(struct process *) processes = {0};
    AUTO(array) ARRAY(struct thread *) threads = {0};

    MAP_EACH (entry, &table->processes) {
        struct process *process = entry->value;

        if (process->ended && process->ended < now - EXIT_GRACE_TIME)
            ARRAY_PUSH(&processes, process);
        if (process->ended || process->threads.count == process->live_threads)
            continue;
        MAP_EACH (member, &process->threads) {
            struct thread *thread = member->value;

            if (thread->ended && thread->ended < now - EXIT_GRACE_TIME)
                ARRAY_PUSH(&threads, thread);
        }
    }
    ARRAY_EACH (thread, &threads)
        thread_free(map_remove(&(*thread)->process->threads, (*thread)->tid));
    ARRAY_EACH (process, &processes)
        process_forget(table, *process);
}

struct thread *process_table_thread(struct process_table *table, pid_t pid, pid_t tid)
{
    struct process *process = process_table_find(table, pid);

    if (!process || process->is_held || tid <= 0 ||
        !selection_wants_thread(table->selection, pid, tid))
        return NULL;

    struct thread *thread = map_get(&process->threads, tid);
    struct task_status status;

    if (thread)
        return thread;
    /* Its birth was never told: it came before the events were open, or a record was lost. */
    if (!process->ended && read_live_thread(pid, tid, &status))
        return process_start_thread(table, process, tid, status.name);

    int64_t ended = process->ended ? process->ended : clock_monotonic();

    thread = process_start_thread(table, process, tid, process->name);
    process_end_thread(table, thread, ended);
    return thread;
}
