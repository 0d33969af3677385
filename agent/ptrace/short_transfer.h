/*
 * Reads and writes that a ptrace stop has cut short.
 *
 * Only a call that can start again from its beginning is mended, since that leaves nothing to undo
 * if the agent dies. Going on with the rest of a write would: the program would get the count of
 * the second part alone, and send data twice.
 */
#pragma once

#include <sys/types.h>

enum short_transfer {
    SHORT_NONE,
    SHORT_REPEATABLE, /* a read of random bytes or zeros, of which none are lost */
    SHORT_WRITE,      /* a blocking one, which otherwise writes everything */
};

/* Of a stopped thread. Finds none on arm64, where the call's descriptor is no longer known. */
enum short_transfer short_transfer_of(pid_t tid);
