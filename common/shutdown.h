/*
 * SIGINT, SIGTERM and SIGHUP end the program within 5 s. Waits give up after 3, which leaves time
 * to save what was gathered. If it is stuck elsewhere, a thread of this module's exits for it.
 */
#pragma once

#include "common/base.h"

/* Starts that thread. signals.h calls it, as it takes the signals from their default action. */
void shutdown_watch(void);
/* Called on that thread just before it exits, as to restore a terminal. */
void shutdown_set_last_step(void (*step)(void));
/* For when the work is done, and exiting cuts only its summary short. `words` must stay. */
void shutdown_set_outcome(const char *words, int status);
/* For a child, which has no such thread, and stops when its parent says so. */
void shutdown_forget(void);

/* Whoever takes one of the signals must say so. Safe in a handler. */
void shutdown_note_signal(void);
/* Both limits start anew: the work of stopping is slow, as under emulation, but not stuck. */
void shutdown_note_progress(void);

/* When every wait ends; INT64_MAX until a signal has come. From any thread. */
int64_t shutdown_deadline(void);
