/* The registers and kernel stack of a sleeping thread, through a BPF iterator. */
#pragma once

#include "agent/broker/task_stack_abi.h"
#include "common/base.h"

struct task_iterator;

/* It lasts as long as the process. */
struct task_iterator *task_iterator_new(void);
/* False without privilege, or before Linux 6.1. */
bool task_iterator_works(const struct task_iterator *iterator);
bool task_iterator_read(struct task_iterator *iterator, pid_t tid,
                        struct task_stack_result *result);
