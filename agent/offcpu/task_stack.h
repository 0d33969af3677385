/* The stack of a sleeping thread, read without waking or stopping it. */
#pragma once

#include "agent/batch/stack.h"
#include "agent/target/process_table.h"

struct peeker;

struct peeker *peeker_new(struct stack_walker *walker);
void peeker_free(struct peeker *peeker);

/*
 * The caller must check that the thread did not run meanwhile. The frames last until the walker
 * is next used. What may not be read gives an empty stack, and a warning the first time.
 */
struct stack peek_at(struct peeker *peeker, const struct thread *thread);
