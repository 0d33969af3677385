/*
 * stacks KIND SECONDS [DEPTH]
 *
 * Burns CPU at the end of a known chain of calls: main, outer, the function named KIND, and
 * mostly leaf.
 */
#include "spin.h"

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SMALL_PAGE ((size_t)4096)
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static volatile int depth;
static volatile sig_atomic_t is_handled, is_waiting;
#ifdef LARGE_TLS
__thread char variables[100 * 1024];
#endif
static char other_stack[256 * 1024];
static const char *own_stack;

NOINLINE void leaf(void)
{
    spin(5000000);
}

NOINLINE void plain(void)
{
    leaf();
}

NOINLINE void handler(int number)
{
    if (!is_waiting) /* it came early, and will come again */
        return;
    is_waiting = 0;
    leaf();
    is_handled = number;
}

NOINLINE void interrupted(void)
{
    KEEP(__builtin_frame_address(0)); /* so that it has a frame */
    is_waiting = 1;
    while (!is_handled)
        continue;
}

static inline __attribute__((always_inline)) void await_signal(int flags)
{
    is_handled = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    ualarm(1000, 1000);
    interrupted();
}

NOINLINE void signalled(void)
{
    await_signal(0);
}

NOINLINE void signalled_elsewhere(void)
{
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)}, NULL);
    await_signal(SA_ONSTACK);
}

NOINLINE void vdso(void)
{
    struct timespec now;

    for (int i = 0; i < 20000; i++)
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

NOINLINE void vforked(void)
{
    /* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork) */
    pid_t child = vfork();

    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
}

/* Both an aligned and a variable array, so that neither pointer alone finds the caller. */
NOINLINE void realigned(void)
{
    char aligned[64] __attribute__((aligned(64)));
    char *variable = __builtin_alloca(depth + 16);

    KEEP(aligned);
    KEEP(variable);
    leaf();
}

NOINLINE int compare(const void *one, const void *other)
{
    spin(2000);
    return *(const int *)one - *(const int *)other;
}

NOINLINE void sorted(void)
{
    int numbers[200];

    for (int i = 0; i < 200; i++)
        numbers[i] = i * 73 % 200;
    qsort(numbers, 200, sizeof(*numbers), compare);
}

NOINLINE void recurse(int left)
{
    char frame[2000];

    frame[0] = 0; /* the kernel copies no page that was never touched */
    KEEP(frame);
    if (left > 1)
        recurse(left - 1);
    else
        leaf();
    KEEP(frame);
}

#ifdef BARE_DEEP
__attribute__((optimize("omit-frame-pointer")))
#endif
NOINLINE void
deep(void)
{
    recurse(depth);
}

/* With a depth of 0 most of its pages are never touched. */
NOINLINE void *vast(void *unused)
{
    char frame[300 * 1024];

    memset(frame, 0, depth ? sizeof(frame) : 1);
    KEEP(frame);
    leaf();
    KEEP(frame);
    return unused;
}

NOINLINE void wide(void)
{
    vast(NULL);
}

NOINLINE void wide_thread(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, vast, NULL);
    pthread_join(thread, NULL);
}

NOINLINE void shut_out(char *record)
{
    char frame[3 * SMALL_PAGE] = {0};
    char *page = record - (uintptr_t)record % SMALL_PAGE;

    KEEP(frame);
    mprotect(page, SMALL_PAGE, PROT_NONE);
    leaf();
    mprotect(page, SMALL_PAGE, PROT_READ | PROT_WRITE);
    KEEP(frame);
}

/* A sample cannot read the page with its return address, as if that had been swapped out. */
NOINLINE void unreadable(void)
{
    shut_out(__builtin_frame_address(0));
}

NOINLINE void *thread_main(void *unused)
{
    deep();
    return unused;
}

NOINLINE void threaded(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
}

/* The size wraps around where the stack lies higher. */
NOINLINE void call_on(const char *stack, void (*run)(void))
{
    char *room = __builtin_alloca((uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack);

    KEEP(room);
    run();
    KEEP(room);
}

NOINLINE void away(void)
{
    call_on(own_stack - 256, leaf);
}

/* As a runtime does that has stacks of its own, and calls C on the thread's. */
NOINLINE void returning(void)
{
    own_stack = __builtin_frame_address(0);
    call_on(other_stack + sizeof(other_stack), away);
}

#ifdef __GLIBC__
NOINLINE void coroutine(void)
{
    ucontext_t here, there;

    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    there.uc_link = &here;
    makecontext(&there, plain, 0);
    swapcontext(&here, &there);
}
#endif

#define KIND(name)  \
    {               \
#name, name \
    }

static const struct {
    const char *name;
    void (*run)(void);
} kinds[] = {
    KIND(plain),     KIND(signalled),   KIND(signalled_elsewhere),
    KIND(vdso),      KIND(vforked),     KIND(realigned),
    KIND(sorted),    KIND(deep),        KIND(threaded),
    KIND(wide),      KIND(wide_thread), KIND(unreadable),
    KIND(returning),
#ifdef __GLIBC__
    KIND(coroutine),
#endif
};

NOINLINE void outer(void (*run)(void), double seconds)
{
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        run();
}

int main(int count, char **words)
{
    depth = count > 3 ? (int)strtol(words[3], NULL, 10) : 1;
    for (size_t i = 0; count > 2 && i < sizeof(kinds) / sizeof(*kinds); i++)
        if (strcmp(words[1], kinds[i].name) == 0) {
            outer(kinds[i].run, strtod(words[2], NULL));
            return 0;
        }
    return 2;
}
