/*
 * fragile HABIT: does, until SIGTERM, something that a careless tracer would disturb. Says
 * "started" first, and exits with 1 and a complaint as soon as it notices anything.
 */
#include "spin.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t ending;
static volatile sig_atomic_t signals_taken;

static int goes_on(void)
{
    sigset_t pending;

    sigpending(&pending);
    return !sigismember(&pending, SIGTERM);
}

static void take_signal(int number)
{
    signals_taken += number == SIGRTMIN;
}

/* The calls of these two fail with EINTR after a plain ptrace stop. */

static void polls(void)
{
    struct epoll_event event;
    int poller = epoll_create1(0);

    for (unsigned turn = 0; goes_on(); turn++) {
        spin(turn * 7919 % 500000);
        if (epoll_wait(poller, &event, 1, 1) != 0)
            err(1, "epoll_wait");
    }
}

static void waits(void)
{
    struct timeval brief = {.tv_usec = 1};
    int ends[2];
    char byte;

    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof(brief));
    for (unsigned turn = 0; goes_on(); turn++) {
        spin(turn * 7919 % 500000);
        if (recv(ends[0], &byte, 1, 0) != -1 || errno != EAGAIN)
            err(1, "recv");
        spin(turn * 7919 % 500000);
        if (sigtimedwait(&(sigset_t){0}, NULL, &(struct timespec){0, 1000}) != -1 ||
            errno != EAGAIN)
            err(1, "sigtimedwait");
    }
}

static void *send_signals(void *thread)
{
    for (int sent = 1; goes_on(); sent++) {
        pthread_kill(*(pthread_t *)thread, SIGRTMIN);
        while (signals_taken < sent)
            usleep(50);
        if (signals_taken > sent)
            errx(1, "a signal came twice");
    }
    exit(0);
}

/* A lost signal, or an EINTR that was wrongly undone, leaves this waiting. */
static void signals(void)
{
    static pthread_t self, sender;
    struct epoll_event event;
    sigset_t blocked = ending;
    int poller = epoll_create1(0);

    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = take_signal}, NULL);
    sigaddset(&blocked, SIGRTMIN);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    self = pthread_self();
    pthread_create(&sender, NULL, send_signals, &self);
    for (unsigned turn = 0;; turn++) {
        int before = signals_taken;

        spin(turn * 7919 % 100000);
        if (epoll_pwait(poller, &event, 1, 60000, &ending) != -1)
            errx(1, "a signal was lost");
        if (signals_taken == before)
            errx(1, "epoll_pwait was interrupted without a signal");
    }
}

static void *spin_for_ever(void *nothing)
{
    spin(UINT64_MAX);
    return nothing;
}

static void *replace_program(void *nothing)
{
    spin(2000000);
    execl("/proc/self/exe", "fragile", "leave", nothing);
    err(1, "exec");
}

static void leave(void)
{
    spin(1000000);
    exit(42);
}

/* Children whose running threads are killed by a sibling's exec, and whose status must arrive. */
static void churn(void)
{
    while (goes_on()) {
        pthread_t thread;
        int status;

        if (fork() == 0) {
            pthread_create(&thread, NULL, spin_for_ever, NULL);
            pthread_create(&thread, NULL, replace_program, NULL);
            spin_for_ever(NULL);
        }
        if (waitpid(-1, &status, WUNTRACED) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) != 42)
            errx(1, "a child ended with the status %#x", status);
        dprintf(STDOUT_FILENO, "reaped\n");
    }
}

static NOINLINE void burst(void)
{
    spin(300000);
}

/* Mostly asleep, but nearly all of its CPU time is in burst(). */
static void bursts(void)
{
    for (unsigned turn = 0; goes_on(); turn++) {
        burst();
        usleep(500 + turn * 7919 % 500);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } habits[] = {
        {"polls", polls},
        {"waits", waits},
        {"signals", signals},
        {"churn", churn},
        {"leave", leave},
        {"bursts", bursts},
        {0},
    };

    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    for (size_t at = 0; argc == 2 && habits[at].name; at++) {
        if (strcmp(habits[at].name, argv[1]) != 0)
            continue;
        if (habits[at].run != leave)
            dprintf(STDOUT_FILENO, "started\n");
        habits[at].run();
        return 0;
    }
    errx(2, "usage: fragile polls|waits|signals|churn|bursts");
}
