/*
 * lives HOW [COUNT]: threads and processes that come and go in awkward ways. Each waits for a byte
 * of input first, so that a profiler can attach, and says "ready" before that.
 *
 *   threads    COUNT threads, one after another, that each live 3 ms
 *   children   the same with processes
 *   execs      the same with processes that run this program anew
 *   headless   the main thread exits, and another works on
 *   crowd      COUNT threads that sleep, and one that works
 */
#include "spin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static double thread_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static NOINLINE void *brief_work(void *nothing)
{
    prctl(PR_SET_NAME, "brief");
    for (double until = thread_seconds() + 0.003; thread_seconds() < until;)
        spin(50000);
    return nothing;
}

static void await_start(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
}

static NOINLINE void *lasting_work(void *nothing)
{
    await_start();
    for (double until = thread_seconds() + 0.5; thread_seconds() < until;)
        spin(1000000);
    return nothing;
}

static void *sleep_on(void *nothing)
{
    pause();
    return nothing;
}

static void live_briefly(const char *how, const char *program)
{
    pthread_t thread;

    if (strcmp(how, "threads") == 0) {
        pthread_create(&thread, NULL, brief_work, NULL);
        pthread_join(thread, NULL);
    } else if (fork() != 0) {
        wait(NULL);
    } else {
        if (strcmp(how, "execs") == 0)
            execl(program, program, "once", NULL);
        brief_work(NULL);
        _exit(0);
    }
}

static void gather_crowd(long count)
{
    pthread_attr_t small;
    pthread_t thread;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    while (count--)
        if (pthread_create(&thread, &small, sleep_on, NULL) != 0)
            exit(1);
}

int main(int argc, char **argv)
{
    const char *how = argc > 1 ? argv[1] : "once";
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    pthread_t thread;

    if (strcmp(how, "once") == 0) {
        brief_work(NULL);
    } else if (strcmp(how, "headless") == 0) {
        pthread_create(&thread, NULL, lasting_work, NULL);
        pthread_exit(NULL);
    } else if (strcmp(how, "crowd") == 0) {
        gather_crowd(count);
        lasting_work(NULL);
    } else {
        await_start();
        while (count--)
            live_briefly(how, argv[0]);
        printf("%f\n", cpu_seconds());
    }
    return 0;
}
