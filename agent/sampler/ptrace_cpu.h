/* What differs between the architectures, about a thread in a ptrace stop. */
#pragma once

#include "agent/unwind/snapshot.h"

bool cpu_read_registers(pid_t tid, struct snapshot *snapshot);
/* The number of the system call that it is coming back from, or -1. */
long cpu_last_call(pid_t tid);

/*
 * A few system calls fail with EINTR after a stop, where the others go on by themselves. This makes
 * such a call start again, where that is sure to be right.
 */
void cpu_restart_call(pid_t tid);
