/* The signals that ask a command to stop. Whoever catches them is held to shutdown.h. */
#pragma once

#include "common/clock.h"

#include <pthread.h>
#include <signal.h>

/* Signals that come closer together than this are one wish: timeout(1) sends its own twice. */
#define DOUBLE_SIGNAL_WINDOW SECOND

sigset_t signals_of_stop(void);

/*
 * Holds back SIGINT, SIGTERM and SIGHUP, in this thread and those that it starts. Returns a
 * descriptor that is readable once one has come, or -1. Under nohup, SIGHUP stays ignored.
 */
int signals_catch(void);
/* The same, but the descriptor tells only of SIGINT. */
int signals_catch_interrupt(void);
/* The same, but returns the set, for sigtimedwait(). */
sigset_t signals_hold_back(void);

/* Gives the same signals this action instead. */
void signals_handle(const struct sigaction *action);

/* For a child, which stops when its parent says so. */
void signals_ignore_stops(void);

/* Starts a thread that takes no signal at all, not even SIGPIPE. Returns 0 or an errno. */
int signals_start_masked_thread(pthread_t *thread, void *(*run)(void *), void *context);
