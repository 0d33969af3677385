/*
 * wide THREADS STACKS [LIBRARY...]: THREADS threads that run through STACKS distinct stacks for
 * ever, each ending in the function `work` of one of the libraries, if there are any.
 * Built with -DLIBRARY, it is such a library.
 */
#include "spin.h"

#ifdef LIBRARY

void work(void);

void work(void)
{
    spin(20000);
}

#else

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#define DEPTH 20

static unsigned long stacks, library_count;
static void (**works)(void);

static void descend(unsigned long path, unsigned depth);

static NOINLINE void left(unsigned long path, unsigned depth) /* NOLINT(misc-no-recursion) */
{
    descend(path, depth + 1);
    __asm__ volatile("nop"); /* unlike right(), so that the two are not merged */
}

static NOINLINE void right(unsigned long path, unsigned depth) /* NOLINT(misc-no-recursion) */
{
    descend(path, depth + 1);
}

static NOINLINE void descend(unsigned long path, unsigned depth) /* NOLINT(misc-no-recursion) */
{
    if (depth < DEPTH)
        (path >> depth & 1 ? left : right)(path, depth);
    else if (library_count)
        works[random() % library_count]();
    else
        spin(20000);
}

static void *wander(void *nothing)
{
    for (;;)
        descend(random() % stacks, 0);
    return nothing;
}

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc < 3)
        return 2;
    stacks = strtoul(argv[2], NULL, 10);
    works = calloc(argc, sizeof(*works));
    for (char **path = argv + 3; *path; path++)
        works[library_count++] = (void (*)(void))dlsym(dlopen(*path, RTLD_NOW), "work");
    for (long threads = strtol(argv[1], NULL, 10); threads > 1; threads--)
        pthread_create(&thread, NULL, wander, NULL);
    wander(NULL);
}

#endif
