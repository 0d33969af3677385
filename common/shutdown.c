#include "common/shutdown.h"

#include "common/log.h"
#include "common/signals.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define WAITS_END_AFTER (3 * SECOND)
#define EXIT_AFTER_THAT (1500 * MILLISECOND)

static _Atomic int64_t began;        /* or 0 */
static atomic_int signal_taken = -1; /* an eventfd */
static atomic_flag is_watched = ATOMIC_FLAG_INIT;
static void (*_Atomic last_step)(void);
static const char *_Atomic last_words =
    "gave up waiting in order to stop; what was written so far is whole";
static atomic_int last_status = EXIT_FAILURE;

void shutdown_set_outcome(const char *words, int status)
{
    last_words = words;
    last_status = status;
}

void shutdown_set_last_step(void (*step)(void))
{
    last_step = step;
}

void shutdown_forget(void)
{
    began = 0;
    signal_taken = -1;
}

void shutdown_note_signal(void)
{
    began = began ?: clock_monotonic();
    if (signal_taken >= 0)
        eventfd_write(signal_taken, 1);
}

void shutdown_note_progress(void)
{
    if (began)
        began = clock_monotonic();
}

int64_t shutdown_deadline(void)
{
    return began ? began + WAITS_END_AFTER : INT64_MAX;
}

/* A signal that is held back shows here without being taken. */
static void *watch(UNUSED void *context)
{
    sigset_t stops = signals_of_stop();
    struct pollfd signs[] = {{signalfd(-1, &stops, SFD_CLOEXEC), POLLIN, 0},
                             {signal_taken, POLLIN, 0}};

    while (!began && poll(signs, LENGTH(signs), -1) <= 0)
        continue;
    shutdown_note_signal();
    while (clock_monotonic() < shutdown_deadline() + EXIT_AFTER_THAT)
        poll(NULL, 0, clock_timeout_until(shutdown_deadline() + EXIT_AFTER_THAT));
    if (last_step)
        last_step();
    log_last_words(last_words);
    _exit(last_status);
}

void shutdown_watch(void)
{
    pthread_t thread;

    if (atomic_flag_test_and_set(&is_watched))
        return;
    signal_taken = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (signals_start_masked_thread(&thread, watch, NULL) == 0)
        pthread_detach(thread);
}
