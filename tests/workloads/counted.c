/*
 * counted STEP=VALUE...: does known amounts of work, one step after another.
 *
 *     faults=N, naps=N, instructions=N   cause that many page faults, switches or instructions
 *     say=WORD, until=FILE               print a line; wait until a file exists
 *     pause=1                            stop until SIGCONT
 *     threads=N, children=N              leave the remaining steps to N of these, and wait
 *     orphan=FILE                        leave them to a grandchild whose parent ends at once,
 *                                        and wait until the file exists
 */
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREAD_LIMIT 256

static void *follow(void *steps);

static void cause_faults(size_t count)
{
    size_t page = getpagesize();
    char *bytes = mmap(NULL, count * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise(bytes, count * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < count; i++)
        bytes[i * page] = 1;
    munmap(bytes, count * page);
}

static void take_naps(size_t count)
{
    while (count--)
        usleep(500);
}

static void retire(size_t instructions)
{
    size_t turns = instructions / 2;

#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}

static void wait_for_file(const char *path)
{
    while (access(path, F_OK) != 0)
        usleep(10000);
}

static void *in_threads(size_t count, char **steps)
{
    pthread_t threads[THREAD_LIMIT];

    for (size_t i = 0; i < count; i++)
        if (i == THREAD_LIMIT || pthread_create(&threads[i], NULL, follow, steps) != 0)
            errx(1, "cannot start a thread");
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return NULL;
}

static void *in_children(size_t count, char **steps)
{
    while (count--)
        if (fork() == 0)
            _exit(follow(steps) != NULL);
    while (wait(NULL) > 0)
        continue;
    return NULL;
}

static void *in_orphan(const char *path, char **steps)
{
    if (fork() == 0)
        _exit(fork() == 0 && setsid() > 0 && follow(steps));
    wait(NULL);
    wait_for_file(path);
    return NULL;
}

static void *follow(void *steps)
{
    for (char **step = steps; *step; step++) {
        char name[16], value[256];

        if (sscanf(*step, "%15[a-z]=%255s", name, value) != 2)
            errx(2, "%s is not STEP=VALUE", *step);

        size_t count = strtoull(value, NULL, 10);

        if (strcmp(name, "faults") == 0)
            cause_faults(count);
        else if (strcmp(name, "naps") == 0)
            take_naps(count);
        else if (strcmp(name, "instructions") == 0)
            retire(count);
        else if (strcmp(name, "say") == 0)
            dprintf(STDOUT_FILENO, "%s\n", value);
        else if (strcmp(name, "until") == 0)
            wait_for_file(value);
        else if (strcmp(name, "pause") == 0)
            raise(SIGSTOP);
        else if (strcmp(name, "threads") == 0)
            return in_threads(count, step + 1);
        else if (strcmp(name, "children") == 0)
            return in_children(count, step + 1);
        else if (strcmp(name, "orphan") == 0)
            return in_orphan(value, step + 1);
        else
            errx(2, "there is no step %s", name);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    return argc < 2 || follow(argv + 1);
}
