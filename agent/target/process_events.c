/* Keeping the table current by what the kernel tells: births, names, mappings and exits. */
#include "agent/target/process_table_internal.h"

#include "agent/broker/client.h"
#include "common/process/child.h"
#include "common/text.h"

#include <errno.h>
#include <stdio.h>

#define UNDECIDED_KEPT 4096

/* For a process that is known from a record alone, and may be gone already. Takes `space`. */
static struct thread *add_told_of(struct process_table *table, pid_t pid, const char *name,
                                  struct address_space *space, bool is_born, int64_t time)
{
    struct process *process = process_add(table, pid, space, time);
    struct thread *thread = process_start_thread(table, process, pid, name);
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
             process_has_comm(parent, forker->name) ? parent->name : forker->name);
    process_labels_inherit(&child->process->labels, &parent->labels);
    process_open_account(table, child->process, parent->pid, ACCOUNT_AT_BIRTH);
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
        process_forget(table, earlier); /* its PID has been given to another */
    }

    struct thread *forker = process_table_thread(table, parent.pid, parent.tid);

    /* The first is outside our PID namespace. */
    if (child.pid <= 0 || selection_limits(table->selection, parent.pid))
        return;

    struct thread *born = NULL;

    if (forker && forker->account.births++ == 0)
        forker->account.births_since = forker->account.births_since ?: time;
    if (forker && is_thread)
        born = process_start_thread(table, forker->process, child.tid, forker->name);
    else if (forker && parent.pid != child_main_pid())
        born = add_child(table, forker, child.pid, time);
    else if (!is_thread && table->selection->all)
        process_try_adopting(table, child.pid);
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

    process_set_name(table, process, name);
    process->is_in_exec = true;
    if (task_read_status(pid, pid, &status))
        process->start = MIN(process->start, status.start);
    process_open_account(table, process, status.parent, ACCOUNT_FROM_NOW);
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
            process_try_adopting(table, pid);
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
    if (is_main && (by_exec || !process_has_comm(process, name)))
        process_set_name(table, process, name);
    if (!by_exec) {
        struct thread *thread = process_table_thread(table, task.pid, task.tid);

        if (thread)
            thread_set_name(thread->name, name);
        return;
    }
    /* Whichever thread called exec is now the main one, and the only one. */
    MAP_EACH (entry, &process->threads)
        if (entry->key != (uint64_t)task.pid)
            process_end_thread(table, entry->value, time);
    process_start_thread(table, process, task.pid, name);
    process_labels_restart(&process->labels, time);
    process_labels_refresh(&process->labels, task.pid, process->name, time);
    process_take_space(table, process, address_space_new(table->modules, task.pid));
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
        process_name_account(process);
        selection_remove_matched(&table->unmatched, pid, process->name);
    }

    struct mapping timed = *mapping;

    timed.time = time;
    address_space_map(process->space, &timed);
    process_runtimes_prepare(&process->runtimes);
}

void process_table_exited(struct process_table *table, struct task_id task, int64_t time)
{
    struct process *process = process_table_find(table, task.pid);
    struct thread *thread = process ? map_get(&process->threads, task.tid) : NULL;

    if (thread)
        process_end_thread(table, thread, time);
}
