#include "common/process/child.h"

#include "common/file.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/task.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define KILL_PATIENCE (250 * MILLISECOND)

/* In a child. */
static pid_t main_pid, parent_pid;
static struct channel to_parent;

static pthread_mutex_t abandoned_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_list abandoned;

pid_t child_main_pid(void)
{
    return main_pid ?: getpid();
}

bool child_is_ours(pid_t pid, const char *name)
{
    struct task_status status;

    return pid == child_main_pid() ||
           (text_starts_with(name, CHILD_NAME_PREFIX) && task_read_status(pid, pid, &status) &&
            status.parent == child_main_pid());
}

static bool is_kept(const struct child_job *job, int fd)
{
    TABLE_EACH (kept, job->kept)
        if (fd && *kept == fd)
            return true;
    return fd == to_parent.fd || (IS_SANITIZED && fd == STDERR_FILENO);
}

/* Whoever reads the parent's output waits for every copy to close, also an abandoned child's. */
static void close_descriptors(const struct child_job *job)
{
    AUTO(array) pid_list open_ones = {0};
    int nothing[2];

    task_list_descriptors(getpid(), &open_ones);
    ARRAY_EACH (fd, &open_ones)
        if (*fd > STDERR_FILENO && !is_kept(job, *fd))
            close(*fd);
    if (pipe(nothing) != 0)
        return;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (!is_kept(job, fd))
            dup2(nothing[0], fd);
    close(nothing[0]);
    close(nothing[1]);
}

static void log_to_parent(const char *line, size_t size)
{
    channel_send(&to_parent, CHANNEL_LOG, line, size, -1, NULL);
}

void child_follow_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent_pid)
        _exit(EXIT_FAILURE);
}

static _Noreturn void be_child(const struct child_job *job)
{
    char name[TASK_NAME_SIZE];

    /* Another thread may have held it at the fork. */
    abandoned_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    abandoned.count = 0;
    file_set_reader(file_read_directly);
    signals_ignore_stops();
    child_follow_parent();
    snprintf(name, sizeof(name), CHILD_NAME_PREFIX "%s", job->name);
    prctl(PR_SET_NAME, name);
    close_descriptors(job);
    log_redirect(log_to_parent);
    job->run(job->context, &to_parent);
    _exit(EXIT_SUCCESS);
}

static void reap_abandoned(void)
{
    pthread_mutex_lock(&abandoned_lock);
    for (size_t i = abandoned.count; i-- > 0;)
        if (waitpid(abandoned.items[i], NULL, WNOHANG) != 0)
            abandoned.items[i] = abandoned.items[--abandoned.count];
    pthread_mutex_unlock(&abandoned_lock);
}

bool child_start(struct child *child, const struct child_job *job, struct error *error)
{
    AUTO(channel) struct channel theirs = NO_CHANNEL;
    pid_t first = child_main_pid(), parent = getpid();

    reap_abandoned();
    *child = NO_CHILD;

    pid_t pid = channel_pair(&child->channel, &theirs) ? fork() : -1;

    if (pid < 0) {
        error_system(error, errno, "cannot start " CHILD_NAME_PREFIX "%s", job->name);
        channel_release(&child->channel);
        return error_remedy(error, "check the limits on processes and open files: ulimit -u -n");
    }
    if (pid == 0) {
        main_pid = first;
        parent_pid = parent;
        to_parent = theirs;
        be_child(job);
    }
    child->pid = pid;
    return true;
}

/* Its end of the channel closes as it exits, so little is left to poll for. */
static bool reap_within(const struct child *child, int64_t patience, int *status)
{
    int64_t deadline = clock_monotonic() + patience;

    poll(&(struct pollfd){child->channel.fd, POLLHUP, 0}, 1, clock_timeout_until(deadline));
    for (int64_t pause = 50 * MICROSECOND; waitpid(child->pid, status, WNOHANG) == 0; pause *= 2) {
        struct timespec time = clock_timespec(MIN(pause, 10 * MILLISECOND));

        if (clock_monotonic() >= deadline)
            return false;
        nanosleep(&time, NULL);
    }
    return true;
}

int child_finish(struct child *child, int64_t patience)
{
    int status = 0;

    if (!child->pid)
        return 0;
    shutdown(child->channel.fd, SHUT_WR);
    if (!reap_within(child, patience, &status)) {
        kill(child->pid, SIGKILL);
        if (!reap_within(child, KILL_PATIENCE, &status)) {
            pthread_mutex_lock(&abandoned_lock);
            ARRAY_PUSH(&abandoned, child->pid);
            pthread_mutex_unlock(&abandoned_lock);
            status = CHILD_ABANDONED;
        }
    }
    channel_release(&child->channel);
    child->pid = 0;
    return status;
}

char *child_describe_end(int status)
{
    if (status == CHILD_ABANDONED)
        return text_copy("stopped answering");
    if (!WIFSIGNALED(status))
        return text_format("exited with status %d", WEXITSTATUS(status));

    const char *name = strsignal(WTERMSIG(status));

    return WTERMSIG(status) == SIGKILL ? text_copy("was killed")
                                       : text_format("crashed (%c%s)", tolower(*name), name + 1);
}
