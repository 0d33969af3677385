#include "common/signals.h"

#include "common/shutdown.h"

#include <sys/signalfd.h>

static bool is_under_nohup(void)
{
    struct sigaction on_hangup;

    return sigaction(SIGHUP, NULL, &on_hangup) == 0 && on_hangup.sa_handler == SIG_IGN;
}

sigset_t signals_of_stop(void)
{
    sigset_t stops;

    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    if (!is_under_nohup())
        sigaddset(&stops, SIGHUP);
    return stops;
}

void signals_handle(const struct sigaction *action)
{
    sigaction(SIGINT, action, NULL);
    sigaction(SIGTERM, action, NULL);
    if (!is_under_nohup())
        sigaction(SIGHUP, action, NULL);
    if (action->sa_handler != SIG_IGN)
        shutdown_watch();
}

sigset_t signals_hold_back(void)
{
    sigset_t stops = signals_of_stop();

    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    shutdown_watch();
    return stops;
}

int signals_catch(void)
{
    sigset_t stops = signals_hold_back();

    return signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
}

int signals_catch_interrupt(void)
{
    sigset_t stops = signals_hold_back();

    sigdelset(&stops, SIGTERM);
    sigdelset(&stops, SIGHUP);
    return signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
}

void signals_ignore_stops(void)
{
    sigset_t none;

    signals_handle(&(struct sigaction){.sa_handler = SIG_IGN});
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    shutdown_forget();
}

int signals_start_masked_thread(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int code = pthread_create(thread, NULL, run, context);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}
