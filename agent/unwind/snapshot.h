/* Making a snapshot of a thread that stands still, where no perf event has made one. */
#pragma once

#include "agent/unwind/unwind.h"

#include <sys/user.h>

#define SNAPSHOT_STACK_LIMIT (64 * KIB)

void snapshot_set_registers(struct snapshot *snapshot, const struct user_regs_struct *saved);
/* Reads what there is from the stack pointer up, into `room`, which the snapshot then uses. */
void snapshot_read_stack(struct snapshot *snapshot, struct address_space *space,
                         uint8_t room[static SNAPSHOT_STACK_LIMIT]);
