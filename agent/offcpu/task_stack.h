/* The stack of a sleeping thread, read without waking or stopping it. */
#pragma once

#include "agent/batch/stack.h"
#include "agent/target/process_table.h"

struct task_stack_reader;

struct task_stack_reader *task_stack_reader_new(struct stack_walker *walker);
void task_stack_reader_free(struct task_stack_reader *stack_reader);

/*
 * The caller must check that the thread did not run meanwhile. The frames last until the walker
 * is next used. What may not be read gives an empty stack, and a warning the first time.
 */
struct stack task_stack_read(struct task_stack_reader *stack_reader, const struct thread *thread);
