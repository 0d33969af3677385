#include "agent/target/launch.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "common/shutdown.h"
#include "common/wait.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT (10 * SECOND)

struct launch {
    const char *program;
    pid_t pid; /* 0 once it has been waited for */
    /* Carries a byte to release the child, then an errno back, unless exec closes it first. */
    int line;
    int pidfd;
    int status;
};

/* What this program changes for its own sake, and a command that is run again must not inherit. */
struct inheritance {
    sigset_t blocked;
    struct rlimit files;
    int niceness;
};

static const struct inheritance *first_inheritance(void)
{
    static struct inheritance first;

    if (!first.files.rlim_max) {
        pthread_sigmask(SIG_BLOCK, NULL, &first.blocked);
        getrlimit(RLIMIT_NOFILE, &first.files);
        first.niceness = getpriority(PRIO_PROCESS, 0);
    }
    return &first;
}

/* The parent may have threads, so this keeps to what is safe between fork and exec. */
static _Noreturn void wait_then_exec(int line, char *const *command,
                                     const struct inheritance *inheritance)
{
    char go;

    sigprocmask(SIG_SETMASK, &inheritance->blocked, NULL);
    setrlimit(RLIMIT_NOFILE, &inheritance->files);
    setpriority(PRIO_PROCESS, 0, inheritance->niceness);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    if (TEMP_FAILURE_RETRY(read(line, &go, 1)) == 1) {
        execvp(command[0], command);
        send(line, &errno, sizeof(errno), MSG_NOSIGNAL);
    }
    _exit(127);
}

struct launch *launch_new(char *const *command, struct error *error)
{
    const struct inheritance *inheritance = first_inheritance();
    int ends[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];

    if (pid < 0) {
        error_system(error, errno, "cannot start %s", command[0]);
        error_remedy(error, "check the limits on processes and open files: ulimit -u -n");
        return NULL;
    }
    if (pid == 0) {
        close(ours);
        wait_then_exec(theirs, command, inheritance);
    }

    struct launch *launch = NEW(struct launch);

    *launch = (struct launch){.program = command[0], .pid = pid, .line = take_descriptor(&ours)};
    launch->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    return launch;
}

void launch_free(struct launch *launch)
{
    if (!launch)
        return;
    descriptor_auto(&launch->line);
    launch_finish(launch, SIGTERM);
    descriptor_auto(&launch->pidfd);
    free(launch);
}

pid_t launch_pid(const struct launch *launch)
{
    return launch->pid;
}

int launch_fd(const struct launch *launch)
{
    return launch->pidfd;
}

bool launch_release(struct launch *launch, struct error *error)
{
    AUTO_CLOSE int line = take_descriptor(&launch->line);
    struct wait wait = wait_begin(MINUTE, "%s to start", launch->program);
    int code;

    if (line < 0)
        return true;
    send(line, "", 1, MSG_NOSIGNAL);
    if (!wait_for_descriptor(&wait, line, POLLIN))
        return wait_fail(&wait, error);
    if (TEMP_FAILURE_RETRY(read(line, &code, sizeof(code))) != sizeof(code))
        return true;
    error_system(error, code, "cannot run %s", launch->program);
    if (code == ENOENT)
        return error_remedy(error, "check the name and PATH; to attach to a process, use -p PID");
    return error_remedy(error, "check that it is a program, and that you may execute it");
}

bool launch_has_ended(struct launch *launch)
{
    siginfo_t child = {0};

    if (!launch->pid || waitid(P_PID, launch->pid, &child, WEXITED | WNOHANG | WNOWAIT) != 0)
        return true;
    /* A tracer is told of stops too, whatever it asks for. */
    return child.si_pid && child.si_code != CLD_TRAPPED && child.si_code != CLD_STOPPED;
}

bool launch_has_succeeded(const struct launch *launch)
{
    siginfo_t child = {0};

    waitid(P_PID, launch->pid, &child, WEXITED | WNOHANG | WNOWAIT);
    return child.si_code == CLD_EXITED && !child.si_status;
}

static bool await_end(struct launch *launch, int64_t limit)
{
    struct wait wait = wait_begin(limit, "%s to end", launch->program);
    struct timespec pause = clock_timespec(5 * MILLISECOND);

    while (!launch_has_ended(launch) && wait_may_go_on(&wait))
        nanosleep(&pause, NULL);
    return launch_has_ended(launch);
}

int launch_finish(struct launch *launch, int signal)
{
    int status = 0;

    if (!launch->pid)
        return launch->status;
    if (!launch_has_ended(launch))
        kill(launch->pid, signal);
    /* Our own hurry to stop is no reason to cut its shutdown short. */
    if (!await_end(launch, TIMEOUT) && clock_monotonic() < shutdown_deadline()) {
        log_warning("%s has not ended within %d s; killing it", launch->program,
                    (int)(TIMEOUT / SECOND));
        kill(launch->pid, SIGKILL);
    }
    if (!await_end(launch, SECOND)) {
        log_warning("%s has not ended; leaving it as process %d", launch->program, launch->pid);
        launch->pid = 0;
        return launch->status = 128 + signal;
    }
    TEMP_FAILURE_RETRY(waitpid(launch->pid, &status, 0));
    launch->pid = 0;
    launch->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    return launch->status;
}

int launch_terminate(struct launch *launch, bool is_out_of_time)
{
    if (!launch_has_ended(launch))
        log_note("%s, and %s is still running: ending it with SIGTERM",
                 is_out_of_time ? "the time given with -d is up" : "profiling has stopped",
                 launch->program);
    return launch_finish(launch, SIGTERM);
}
