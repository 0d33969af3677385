/*
 * Calls that a target can make wait for ever: on a FUSE or NFS mount that does not answer, or on
 * its own memory. One thread serves at a time. When it stands in such a call, it is left there and
 * another serves the same request, for which that call then fails at once.
 */
#pragma once

#include "agent/broker/requests.h"

struct serving {
    /* Serves requests while blocking_is_serving(). `stall` says what its predecessor waits for. */
    void (*serve)(void *context, const char *stall);
    void *context;
};

/* The calling thread watches the serving one, for ever. */
_Noreturn void blocking_run(const struct serving *serving);

/*
 * Between these two, other threads may change whatever is shared. `key` stands for what may not
 * answer, such as a device. If the first fails, with ETIMEDOUT, the call must not be made.
 */
bool blocking_begin(uint64_t key, const char *subject);
void blocking_end(void);
/* False on a thread that was given up, and has come back. */
bool blocking_is_serving(void);

/* The end of a stall is told once, and ever more rarely. */
enum stall_state blocking_take_state(void);

/* For the wait between requests, which may take any time. */
void blocking_begin_idling(void);
