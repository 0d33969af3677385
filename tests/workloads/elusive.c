/*
 * elusive KIND SECONDS [RATE]: loads that a sampler tends to miss, or to meet always in one place.
 *
 *     threads    all work is on threads that live for 2 ms
 *     blinks     the same, for 100 us
 *     bursts     100 threads each work for 0.5 ms in every 200
 *     light      one thread works for 20 us in every 5 ms
 *     clocked    half of each of RATE cycles a second, by the clock, is in first_half()
 *     switching  passes a byte between two threads, and then computes alone, by turns
 *
 * SECONDS is CPU time, so that a busy machine costs no samples, except for bursts and light.
 * It ends by printing its CPU time, in seconds, and the share of that in first_half().
 */
#include "spin.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static clockid_t end_clock;
static double end, life = 0.002, cycle, in_first_half;
static int there[2], back[2];

static double read_clock(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void work_until(clockid_t clock, double time)
{
    while (read_clock(clock) < time)
        spin(20000);
}

static NOINLINE void work_for(double seconds)
{
    work_until(CLOCK_THREAD_CPUTIME_ID, read_clock(CLOCK_THREAD_CPUTIME_ID) + seconds);
}

static int goes_on(void)
{
    return read_clock(end_clock) < end;
}

static void *live_briefly(void *unused)
{
    work_for(life);
    return unused;
}

static void threads(void)
{
    pthread_t one, other;

    while (goes_on() && pthread_create(&one, NULL, live_briefly, NULL) == 0 &&
           pthread_create(&other, NULL, live_briefly, NULL) == 0) {
        pthread_join(one, NULL);
        pthread_join(other, NULL);
    }
}

static void blinks(void)
{
    life = 0.0001;
    threads();
}

static void *burst(void *unused)
{
    while (goes_on()) {
        work_for(0.0005);
        usleep(200000);
    }
    return unused;
}

static void bursts(void)
{
    pthread_t all[100];

    for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++, usleep(2000))
        pthread_create(&all[i], NULL, burst, NULL);
    for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
        pthread_join(all[i], NULL);
}

static void light(void)
{
    for (; goes_on(); usleep(5000))
        work_for(0.00002);
}

static NOINLINE void first_half(double until)
{
    work_until(CLOCK_MONOTONIC, until);
}

static void clocked(void)
{
    double start = read_clock(CLOCK_MONOTONIC);

    for (int round = 0; goes_on(); round++) {
        double before = cpu_seconds();

        first_half(start + cycle * (round + 0.5));
        in_first_half += cpu_seconds() - before;
        work_until(CLOCK_MONOTONIC, start + cycle * (round + 1));
    }
}

static NOINLINE void three_parts(void)
{
    spin(3000);
}

static NOINLINE void one_part(void)
{
    spin(1000);
}

static NOINLINE void compute(void)
{
    for (int i = 0; i < 10000; i++)
        spin(4000);
}

static void *answer(void *unused)
{
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
        one_part();
    return unused;
}

/* compute() does as much work as the other two together. */
static void switching(void)
{
    pthread_t other;
    cpu_set_t one;
    char byte = 0;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) != 0 || pipe(there) != 0 || pipe(back) != 0 ||
        pthread_create(&other, NULL, answer, NULL) != 0)
        exit(1);
    while (goes_on()) {
        for (int i = 0; i < 10000 && write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1;
             i++)
            three_parts();
        compute();
    }
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
        clockid_t end_clock;
    } kinds[] = {
        {"threads", threads, CLOCK_PROCESS_CPUTIME_ID},
        {"blinks", blinks, CLOCK_PROCESS_CPUTIME_ID},
        {"bursts", bursts, CLOCK_MONOTONIC},
        {"light", light, CLOCK_MONOTONIC},
        {"clocked", clocked, CLOCK_PROCESS_CPUTIME_ID},
        {"switching", switching, CLOCK_PROCESS_CPUTIME_ID},
    };

    cycle = count > 3 ? 1 / strtod(words[3], NULL) : 0.01;
    for (size_t i = 0; count > 2 && i < sizeof(kinds) / sizeof(*kinds); i++)
        if (strcmp(words[1], kinds[i].name) == 0) {
            end_clock = kinds[i].end_clock;
            end = read_clock(end_clock) + strtod(words[2], NULL);
            kinds[i].run();
            printf("%f %f\n", cpu_seconds(), in_first_half / cpu_seconds());
            return 0;
        }
    return 2;
}
