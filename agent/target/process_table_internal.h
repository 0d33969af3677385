/* What process_table.c lends to process_events.c. */
#pragma once

#include "agent/target/process_table.h"

void thread_set_name(char name[static TASK_NAME_SIZE], const char *text);
/* Whether `comm` is what the kernel keeps of the process's name. */
bool process_has_comm(const struct process *process, const char *comm);
void process_name_account(const struct process *process);
void process_open_account(struct process_table *table, struct process *process, pid_t parent,
                          enum account_opening opening);
void process_set_name(struct process_table *table, struct process *process, const char *comm);
/* Adds a thread or revives it; a process lives as long as any of its threads does. */
struct thread *process_start_thread(struct process_table *table, struct process *process, pid_t tid,
                                    const char *name);
void process_end_thread(struct process_table *table, struct thread *thread, int64_t time);
void process_forget(struct process_table *table, struct process *process);
/* Takes `space`. The process counts as ended until it is given a thread. */
struct process *process_add(struct process_table *table, pid_t pid, struct address_space *space,
                            int64_t time);
struct process *process_try_adopting(struct process_table *table, pid_t pid);
/* Takes `space`, in place of any that it had. */
void process_take_space(struct process_table *table, struct process *process,
                        struct address_space *space);
