/* What differs between the architectures, about a thread in a ptrace stop. */
#pragma once

#include "agent/unwind/snapshot.h"

bool cpu_read_registers(pid_t tid, struct snapshot *snapshot);
/* Where its thread-local storage is; or 0. */
uint64_t cpu_thread_pointer(pid_t tid);
/* The number of the system call that it is coming back from, or -1. */
long cpu_last_call(pid_t tid);

struct system_call {
    long number;
    uint64_t arguments[4];
    int64_t result; /* -ENOSYS until the call has run */
};

/* The call that it is entering or leaving. False if there is none, and always on arm64. */
bool cpu_read_call(pid_t tid, struct system_call *call);
/* Discards the result of a call that cpu_read_call() has found, and makes it start again. */
void cpu_repeat_call(pid_t tid);

/*
 * A few system calls fail with EINTR after a stop, where the others go on by themselves. This makes
 * such a call start again, where that is sure to be right.
 */
void cpu_restart_call(pid_t tid);
