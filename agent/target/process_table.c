#include "agent/target/process_table.h"

#include "agent/broker/client.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/process/child.h"
#include "common/text.h"
#include "probe/assessment.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A process goes on running in the kernel after its exit is told, to free its memory. */
#define EXIT_GRACE_TIME (2 * SECOND)
#define REFUSALS_TOLD 5
#define REFUSALS_KEPT 65536
#define UNDECIDED_KEPT 4096

static void set_name(char name[static TASK_NAME_SIZE], const char *text)
{
    snprintf(name, TASK_NAME_SIZE, "%.*s", TASK_NAME_SIZE - 1, text);
}

/* Whether `comm` is what the kernel keeps of the process's name. */
static bool has_comm(const struct process *process, const char *comm)
{
    return strncmp(process->name, comm, TASK_NAME_SIZE - 1) == 0;
}

static void name_account(const struct process *process)
{
    if (process->cpu_account)
        cpu_account_name(process->cpu_account, process->name, process->start);
}

static void open_account(struct process_table *table, struct process *process, pid_t parent,
                         enum account_opening opening)
{
    if (table->cpu_accounts)
        process->cpu_account = cpu_account_open(table->cpu_accounts, process->pid, parent, opening);
    name_account(process);
}

static void name_process(struct process_table *table, struct process *process, const char *comm)
{
    process->is_name_cut = !task_read_full_name(process->pid, comm, process->name);
    selection_remove_matched(&table->unmatched, process->pid, comm);
    name_account(process);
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

/* Adds a thread or revives it; a process lives as long as any of its threads does. */
static struct thread *start_thread(struct process_table *table, struct process *process, pid_t tid,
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
    set_name(thread->name, name);
    return thread;
}

static void end_thread(struct process_table *table, struct thread *thread, int64_t time)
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
        end_thread(table, entry->value, time);
}

static void forget(struct process_table *table, struct process *process)
{
    end_threads(table, process, clock_monotonic());
    table->watcher.detach(table->watcher.context, process->pid);
    map_remove(&table->processes, process->pid);
    process_free(process);
}

/* Takes `space`. The process counts as ended until it is given a thread. */
static struct process *add_process(struct process_table *table, pid_t pid,
                                   struct address_space *space, int64_t time)
{
    struct process *process = NEW(struct process);

    *process = (struct process){.pid = pid, .known_since = time, .ended = time, .space = space};
    process->start = (time + clock_read(CLOCK_BOOTTIME) - clock_monotonic()) / START_UNIT;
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

        if (read_live_thread(process->pid, *tid, &status))
            map_put(&running, *tid, start_thread(table, process, *tid, status.name));
    }
    MAP_EACH (entry, &process->threads)
        if (!map_get(&running, entry->key))
            end_thread(table, entry->value, now);
}

struct process *process_table_adopt(struct process_table *table, pid_t pid, struct error *error)
{
    AUTO(address_space) struct address_space *space = address_space_new(table->modules, pid);
    struct process *earlier = process_table_find(table, pid);
    struct task_status status;

    if (earlier)
        forget(table, earlier);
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

    struct process *process = add_process(table, pid, TAKE(space), clock_monotonic());

    name_process(table, process, status.name);
    /* Now, for the sake of children that are gone by the time that their samples are read. */
    process_labels_refresh(&process->labels, pid, process->known_since);
    process->start = status.start;
    open_account(table, process, status.parent,
                 status.start >= table->young_from ? ACCOUNT_LATE : ACCOUNT_FROM_NOW);
    load_threads(table, process);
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

static struct process *try_adopting(struct process_table *table, pid_t pid)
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
            try_adopting(table, *pid);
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
    if (!has_comm(process, status.name) || process->is_name_cut)
        name_process(table, process, status.name);
    load_threads(table, process);
    if (!status.is_kernel_thread)
        address_space_load(process->space);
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
        forget(table, *process);
}

struct thread *process_table_thread(struct process_table *table, pid_t pid, pid_t tid)
{
    struct process *process = process_table_find(table, pid);

    if (!process || process->is_held || tid <= 0)
        return NULL;

    struct thread *thread = map_get(&process->threads, tid);
    struct task_status status;

    if (thread)
        return thread;
    /* Its birth was never told: it came before the events were open, or a record was lost. */
    if (!process->ended && read_live_thread(pid, tid, &status))
        return start_thread(table, process, tid, status.name);

    int64_t ended = process->ended ? process->ended : clock_monotonic();

    thread = start_thread(table, process, tid, process->name);
    end_thread(table, thread, ended);
    return thread;
}

/* For a process that is known from a record alone, and may be gone already. Takes `space`. */
static struct thread *add_told_of(struct process_table *table, pid_t pid, const char *name,
                                  struct address_space *space, bool is_born, int64_t time)
{
    struct process *process = add_process(table, pid, space, time);
    struct thread *thread = start_thread(table, process, pid, name);
    struct error error;

    if (!table->watcher.attach(table->watcher.context, pid, is_born, &error) && error.code != ESRCH)
        process_table_refuse(table, pid, &error);
    return thread;
}

static struct thread *add_child(struct process_table *table, const struct thread *forker, pid_t pid,
                                int64_t time)
{
    const struct process *parent = forker->process;
    struct thread *child =
        add_told_of(table, pid, forker->name, address_space_fork(parent->space, pid), true, time);

    snprintf(child->process->name, PROCESS_NAME_SIZE, "%s",
             has_comm(parent, forker->name) ? parent->name : forker->name);
    process_labels_inherit(&child->process->labels, &parent->labels);
    open_account(table, child->process, parent->pid, ACCOUNT_AT_BIRTH);
    return child;
}

void process_table_forked(struct process_table *table, struct task_id parent, struct task_id child,
                          int64_t time)
{
    struct process *earlier = process_table_find(table, child.pid);
    bool is_thread = child.pid != child.tid;

    if (earlier && !is_thread) {
        if (time <= earlier->known_since)
            return;
        forget(table, earlier); /* its PID has been given to another */
    }

    struct thread *forker = process_table_thread(table, parent.pid, parent.tid);

    if (child.pid <= 0)
        return; /* outside our PID namespace */

    struct thread *born = NULL;

    if (forker && forker->account.births++ == 0)
        forker->account.births_since = forker->account.births_since ?: time;
    if (forker && is_thread)
        born = start_thread(table, forker->process, child.tid, forker->name);
    else if (forker && parent.pid != child_main_pid())
        born = add_child(table, forker, child.pid, time);
    else if (!is_thread && table->selection->all)
        try_adopting(table, child.pid);
    if (born && !born->account.since) /* its clocks start at zero */
        born->account = (struct thread_account){.knows_delay = true, .since = time};
}

/* Records of all its mappings follow, so nothing is needed from /proc. */
static struct process *add_at_exec(struct process_table *table, pid_t pid, const char *name,
                                   int64_t time)
{
    struct process *process =
        add_told_of(table, pid, name, address_space_new(table->modules, pid), false, time)->process;
    struct task_status status = {0};

    name_process(table, process, name);
    process->is_in_exec = true;
    if (task_read_status(pid, pid, &status))
        process->start = MIN(process->start, status.start);
    open_account(table, process, status.parent, ACCOUNT_FROM_NOW);
    return process;
}

static bool matches_by_broker(const struct process_table *table, pid_t pid)
{
    return selection_is_live(table->selection) && broker_task_exists(pid) &&
           broker_do(BROKER_CALL(REQUEST_MATCH, &pid));
}

/* A process that is no target may become one by its new name, or have entered a cgroup since. */
static void consider_unknown_process(struct process_table *table, pid_t pid, const char *name,
                                     bool by_exec, int64_t time)
{
    if (pid <= 0 || pid == child_main_pid())
        return;
    if (selection_matches_name(table->selection, name) || matches_by_broker(table, pid)) {
        if (by_exec)
            add_at_exec(table, pid, name, time);
        else
            try_adopting(table, pid);
    } else if (by_exec && task_name_may_be_cut(name)) {
        if (table->undecided.count >= UNDECIDED_KEPT)
            map_release(&table->undecided);
        map_put(&table->undecided, pid, table);
    }
}

void process_table_named(struct process_table *table, struct task_id task, const char *name,
                         bool by_exec, int64_t time)
{
    struct process *process = process_table_find(table, task.pid);
    bool is_main = task.tid == task.pid;

    if (!process) {
        if (is_main)
            consider_unknown_process(table, task.pid, name, by_exec, time);
        return;
    }
    process->is_held = false;
    if (is_main && (by_exec || !has_comm(process, name)))
        name_process(table, process, name);
    if (!by_exec) {
        struct thread *thread = process_table_thread(table, task.pid, task.tid);

        if (thread)
            set_name(thread->name, name);
        return;
    }
    /* Whichever thread called exec is now the main one, and the only one. */
    MAP_EACH (entry, &process->threads)
        if (entry->key != (uint64_t)task.pid)
            end_thread(table, entry->value, time);
    start_thread(table, process, task.pid, name);
    process_labels_restart(&process->labels, time);
    process_labels_refresh(&process->labels, task.pid, time);
    address_space_free(process->space);
    process->space = address_space_new(table->modules, task.pid);
    process->is_in_exec = true;
}

/*
 * The first mapping after an exec is of the executable. So its path gives the full name of a
 * process that was gone, or not yet set up, when /proc was asked.
 */
void process_table_mapped(struct process_table *table, pid_t pid, const struct mapping *mapping,
                          int64_t time)
{
    struct process *process = process_table_find(table, pid);
    const char *file = text_basename(mapping->path);

    if (map_remove(&table->undecided, pid) && !process &&
        selection_matches_name(table->selection, file))
        process = add_at_exec(table, pid, file, time);
    if (!process)
        return;
    if (process->is_name_cut && process->is_in_exec &&
        task_complete_name(process->name, file, process->name)) {
        process->is_name_cut = false;
        name_account(process);
        selection_remove_matched(&table->unmatched, pid, process->name);
    }

    struct mapping timed = *mapping;

    timed.time = time;
    address_space_map(process->space, &timed);
}

void process_table_exited(struct process_table *table, struct task_id task, int64_t time)
{
    struct process *process = process_table_find(table, task.pid);
    struct thread *thread = process ? map_get(&process->threads, task.tid) : NULL;

    if (thread)
        end_thread(table, thread, time);
}
