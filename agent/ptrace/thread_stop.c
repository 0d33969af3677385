#include "agent/ptrace/thread_stop.h"

#include "agent/ptrace/arch.h"
#include "common/clock.h"
#include "common/task.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SMALLEST_PAGE (4 * KIB)
#define TIMER_SIGNAL (SIGRTMIN + 1)
#define CALL_TRAP (SIGTRAP | 0x80) /* under PTRACE_O_TRACESYSGOOD */

/* Our own tracees, threads too. Unless a stop is consumed, it keeps its signal for the kernel. */
#define PEEK (__WALL | __WNOTHREAD | WNOWAIT)

static _Thread_local sigjmp_buf way_out;
static _Thread_local volatile sig_atomic_t is_seizing;

static void on_timer(UNUSED int signal)
{
    if (is_seizing)
        siglongjmp(way_out, 1);
}

bool stop_timer_start(timer_t *timer, int64_t interval, struct error *error)
{
    struct sigaction action = {.sa_handler = on_timer, .sa_flags = SA_NODEFER};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL};
    struct itimerspec times = {
        .it_interval = clock_timespec(interval),
        .it_value = clock_timespec(roundup(clock_monotonic(), interval)),
    };
    sigset_t blocked;

    /* Each stop sends SIGCHLD. If we blocked it, it would wake another thread to be ignored. */
    sigfillset(&blocked);
    sigdelset(&blocked, TIMER_SIGNAL);
    sigdelset(&blocked, SIGCHLD);
    sigdelset(&blocked, SIGTSTP);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    sigaction(TIMER_SIGNAL, &action, NULL);
    event._sigev_un._tid = gettid();
    if (timer_create(CLOCK_MONOTONIC, &event, timer) != 0)
        return error_system(error, errno, "cannot make a timer for the ptrace sampler");
    timer_settime(*timer, TIMER_ABSTIME, &times, NULL);
    return true;
}

/*
 * Seizing waits for an exec in progress, and that exec waits until we have reaped any sibling that
 * we had seized. The kernel restarts the call after a signal, so only a jump gets us out of it.
 */
int stop_request(struct task_id id)
{
    volatile int code = EINTR;

    if (!sigsetjmp(way_out, false)) {
        is_seizing = true;
        code = ptrace(PTRACE_SEIZE, id.tid, NULL, (long)PTRACE_O_TRACESYSGOOD) == 0 ? 0 : errno;
    }
    is_seizing = false;
    /* This works exactly if the thread is ours, which after a jump we cannot know otherwise. */
    if (ptrace(PTRACE_INTERRUPT, id.tid, NULL, NULL) == 0)
        return 0;
    /* It may be ours all the same, under the id that its exec has given it. */
    if (code == 0 || code == EINTR)
        ptrace(PTRACE_INTERRUPT, id.pid, NULL, NULL);
    return code;
}

static struct stop classify(pid_t tid, int status)
{
    struct system_call call;

    if (status == CALL_TRAP) {
        bool is_entry = cpu_read_call(tid, &call) && call.result == -ENOSYS;

        return (struct stop){tid, is_entry ? STOP_CALL_ENTRY : STOP_CALL_EXIT, 0};
    }
    if (status >> 8 != PTRACE_EVENT_STOP)
        return (struct stop){tid, STOP_OTHER, status};
    return (struct stop){tid, (status & 0xff) == SIGTRAP ? STOP_REQUESTED : STOP_OTHER, 0};
}

bool stop_collect(bool may_wait, struct stop *stop)
{
    siginfo_t event = {0};

    errno = 0;
    if (waitid(P_ALL, 0, &event, WSTOPPED | PEEK | (may_wait ? 0 : WNOHANG)) != 0 || !event.si_pid)
        return false;
    *stop = classify(event.si_pid, event.si_status);
    return true;
}

/* Reaping the agent's own child would not hand it on, but take its exit status away. */
static bool reap(pid_t tid)
{
    siginfo_t event = {0};
    struct task_status status;
    bool is_own_child = task_read_status(tid, tid, &status) && status.parent == getpid() &&
                        task_process_of(tid) == tid;

    return !is_own_child &&
           waitid(P_PID, tid, &event, WEXITED | WNOHANG | __WALL | __WNOTHREAD) == 0 &&
           event.si_pid;
}

bool stop_is_void(pid_t tid)
{
    siginfo_t event = {0};

    if (waitid(P_PID, tid, &event, WEXITED | WNOHANG | PEEK) != 0)
        return true;
    if (!event.si_pid || event.si_code == CLD_TRAPPED)
        return false;
    reap(tid);
    return true;
}

void stop_reap_ended(void)
{
    siginfo_t event = {0};

    while (waitid(P_ALL, 0, &event, WEXITED | WNOHANG | PEEK) == 0 && event.si_pid &&
           event.si_code != CLD_TRAPPED && reap(event.si_pid))
        continue;
}

/* Some filters allow ptrace, but not process_vm_readv(). */
static size_t read_through_proc(pid_t tid, uint64_t address, void *into, size_t size)
{
    AUTO_FREE char *path = text_format("/proc/%d/mem", tid);
    AUTO_CLOSE int memory = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = memory < 0 ? 0 : pread(memory, into, size, (off_t)address);

    return MAX(got, 0);
}

static void copy_stack(struct snapshot *snapshot, pid_t tid,
                       uint8_t room[static SNAPSHOT_STACK_LIMIT])
{
    /* A read may be cut only between pieces, so each page is one: the stack may end at any. */
    struct iovec pieces[SNAPSHOT_STACK_LIMIT / SMALLEST_PAGE];
    uint64_t at = snapshot->registers.values[REGISTER_SP];

    TABLE_EACH (piece, pieces) {
        *piece = (struct iovec){(void *)(uintptr_t)at, SMALLEST_PAGE - at % SMALLEST_PAGE};
        at += piece->iov_len;
    }

    ssize_t size = process_vm_readv(tid, &(struct iovec){room, SNAPSHOT_STACK_LIMIT}, 1, pieces,
                                    LENGTH(pieces), 0);

    snapshot->stack = room;
    snapshot->stack_size = MAX(size, 0);
}

bool stop_read(const struct stop *stop, uint8_t stack[static SNAPSHOT_STACK_LIMIT],
               struct snapshot *snapshot)
{
    *snapshot = (struct snapshot){0};
    if (!cpu_read_registers(stop->tid, snapshot))
        return false;
    copy_stack(snapshot, stop->tid, stack);
    if (!snapshot->stack_size)
        snapshot->stack_size = read_through_proc(stop->tid, snapshot->registers.values[REGISTER_SP],
                                                 stack, SNAPSHOT_STACK_LIMIT);
    return true;
}

static bool read_memory(void *context, uint64_t address, void *into, size_t size)
{
    pid_t tid = ((const struct stop *)context)->tid;
    ssize_t got = process_vm_readv(tid, &(struct iovec){into, size}, 1,
                                   &(struct iovec){(void *)(uintptr_t)address, size}, 1, 0);

    if (got < 0 && errno != EFAULT)
        got = (ssize_t)read_through_proc(tid, address, into, size);
    return got == (ssize_t)size;
}

void stop_capture(const struct stop *stop, const struct capture_settings *settings,
                  struct capture *room, struct snapshot *snapshot)
{
    stopped_capture_take(
        settings, (struct stopped_thread){cpu_thread_pointer(stop->tid), &snapshot->registers},
        read_memory, (void *)stop, room);
    snapshot->capture = room;
    snapshot->capture_size = CAPTURE_SIZE(room->count);
}

void stop_release(const struct stop *stop)
{
    cpu_restart_call(stop->tid);
    ptrace(PTRACE_DETACH, stop->tid, NULL, (void *)(uintptr_t)stop->signal);
}

void stop_enter_call(const struct stop *stop)
{
    ptrace(PTRACE_SYSCALL, stop->tid, NULL, NULL);
}

void stop_repeat_call(const struct stop *stop)
{
    cpu_repeat_call(stop->tid);
    stop_enter_call(stop);
}
