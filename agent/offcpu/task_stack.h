/* The stack of a sleeping thread, read without waking or stopping it. */
#pragma once

#include "agent/batch/stack.h"
#include "agent/target/process_table.h"

#define NO_CALL (-1)

/* Where a thread waits. */
struct waiting_stack {
    struct stack stack;
    long call;         /* the system call's number; where the stack has a kernel part, NO_CALL */
    uint64_t argument; /* its first */
    uint64_t stack_pointer; /* 0 if there are no registers */
};

/* `user` may be NULL. */
struct waiting_stack waiting_stack_of(struct stack stack, const struct snapshot *user);

struct task_stack_reader;

struct task_stack_reader *task_stack_reader_new(struct stack_walker *walker);
void task_stack_reader_free(struct task_stack_reader *stack_reader);

/*
 * The caller must check that the thread did not run meanwhile. The frames last until the walker
 * is next used. What may not be read gives an empty stack, and a warning the first time.
 */
struct waiting_stack task_stack_read(struct task_stack_reader *stack_reader,
                                     const struct thread *thread);
