/* A command to profile: forked, and held before exec until the events on it are open. */
#pragma once

#include "common/error.h"
#include "common/memory.h"

struct launch;

struct launch *launch_new(char *const *command, struct error *error);
/* Ends the command if it has not been waited for. */
void launch_free(struct launch *launch);
DEFINE_AUTO(launch)

pid_t launch_pid(const struct launch *launch);
/* Readable once it has ended; -1 where the kernel has no such descriptors. */
int launch_fd(const struct launch *launch);
/* Lets it exec, and returns once it has. A second call does nothing. */
bool launch_release(struct launch *launch, struct error *error);
/* Does not wait, and does not reap: a tracer may have a stop of the same process to collect. */
bool launch_has_ended(struct launch *launch);
/* Likewise: whether it has exited with 0. */
bool launch_has_succeeded(const struct launch *launch);
/*
 * Sends `signal` if it still runs, waits for it, and gives its exit status as a shell would.
 * One that outlasts the signal by ten seconds is killed, unless this program must stop sooner.
 */
int launch_finish(struct launch *launch, int signal);
/* The same with SIGTERM, and tells the user if it has to be sent: because of -d, or otherwise. */
int launch_terminate(struct launch *launch, bool is_out_of_time);
