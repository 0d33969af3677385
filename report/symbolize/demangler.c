/*
 * A mangled name can refer back to its own parts, so a few hundred bytes can ask for terabytes of
 * text, or for years of work that prints nothing. libiberty bounds only its recursion, and by
 * refusing every name of over 1,024 bytes, so that bound is off. Its callback
 * interfaces keep their state on the stack, so they can be left by a jump when the text grows too
 * long or a timer runs out.
 */
#include "report/symbolize/demangler.h"

#include "common/clock.h"
#include "common/memory.h"
#include "common/text.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SYMBOL_LIMIT (64 * KIB)
#define TEXT_LIMIT (2 * MIB)
#define SHOWN_LIMIT (32 * KIB)            /* a longer name loses its middle */
#define CPU_TIME_LIMIT (50 * MILLISECOND) /* real names take microseconds */
#define TIMEOUT_LIMIT 8
#define TIMEOUT_SIGNAL SIGVTALRM

enum outcome {
    RUNNING,
    DEMANGLED,
    REFUSED,
    TIMED_OUT
};

struct demangle_attempt {
    sigjmp_buf escape;
    size_t size;
    char text[TEXT_LIMIT];
};

static _Thread_local struct demangle_attempt *volatile running;

static void time_out(UNUSED int signal)
{
    if (running)
        siglongjmp(running->escape, TIMED_OUT); /* NOLINT(bugprone-signal-handler): see above */
}

static void append(const char *text, size_t size, void *context)
{
    struct demangle_attempt *attempt = context;

    if (size > TEXT_LIMIT - attempt->size)
        siglongjmp(attempt->escape, REFUSED);
    memcpy(attempt->text + attempt->size, text, size);
    attempt->size += size;
}

static enum outcome run(struct demangle_attempt *attempt, const char *symbol)
{
    switch (sigsetjmp(attempt->escape, false)) {
    case RUNNING:
        break;
    case TIMED_OUT:
        return TIMED_OUT;
    default:
        return REFUSED;
    }
    running = attempt;

    /* Rust's older names are also valid C++, so it goes first. */
    attempt->size = 0;
    if (rust_demangle_callback(symbol, 0, append, attempt))
        return DEMANGLED;
    attempt->size = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT,
                                      append, attempt)
               ? DEMANGLED
               : REFUSED;
}

static enum outcome run_with_timer(struct demangle_attempt *attempt, const char *symbol)
{
    /* The jump does not restore the signal mask, so the handler must not change it. */
    struct sigaction action = {.sa_handler = time_out, .sa_flags = SA_NODEFER | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMEOUT_SIGNAL};
    struct itimerspec limit = {.it_value = clock_timespec(CPU_TIME_LIMIT)};
    sigset_t wanted, before;
    timer_t timer;

    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    if (sigaction(TIMEOUT_SIGNAL, &action, NULL) != 0 ||
        timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) != 0)
        return REFUSED;
    sigemptyset(&wanted);
    sigaddset(&wanted, TIMEOUT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wanted, &before);

    enum outcome outcome = timer_settime(timer, 0, &limit, NULL) ? REFUSED : run(attempt, symbol);

    running = NULL;
    timer_delete(timer);
    if (sigismember(&before, TIMEOUT_SIGNAL))
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    return outcome;
}

char *demangler_run(const char *raw_name)
{
    static unsigned timeouts;

    if (timeouts >= TIMEOUT_LIMIT || strlen(raw_name) > SYMBOL_LIMIT)
        return NULL;

    /* "@plt" and symbol versions are no part of the mangling. */
    const char *suffix = strchrnul(raw_name, '@');
    AUTO_FREE char *symbol = duplicate(raw_name, suffix - raw_name);
    static struct demangle_attempt *attempt;

    attempt = attempt ?: NEW(struct demangle_attempt);

    enum outcome outcome = run_with_timer(attempt, symbol);

    timeouts += outcome == TIMED_OUT;
    if (outcome != DEMANGLED || !attempt->size)
        return NULL;
    if (attempt->size > SHOWN_LIMIT)
        return text_format("%.*s...%.*s%s", (int)SHOWN_LIMIT / 2, attempt->text,
                           (int)SHOWN_LIMIT / 2, attempt->text + attempt->size - SHOWN_LIMIT / 2,
                           suffix);
    return text_format("%.*s%s", (int)attempt->size, attempt->text, suffix);
}
