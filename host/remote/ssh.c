#include "host/remote/ssh.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/shutdown.h"
#include "common/signals.h"
#include "common/wait.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_SIZE (256 * KIB)
#define EXIT_TIMEOUT (2 * SECOND)
#define NOT_FOUND 127
/* Ends ssh, which is deaf to the usual ones. At a prompt, it restores the terminal first. */
#define END_SIGNAL SIGALRM

/*
 * ssh stays in our process group, so that it can ask at the terminal; but it must outlive a Ctrl-C
 * to bring back the result. The signals are ignored for a ProxyCommand's sake, and also blocked,
 * because a client of a ControlMaster sets handlers regardless.
 */
static _Noreturn void become_ssh(const char *destination, int line)
{
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGPIPE, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, END_SIGNAL);
    dup2(line, STDIN_FILENO);
    dup2(line, STDOUT_FILENO);
    /* One plain word is a command in every login shell. */
    execlp("ssh", "ssh", "-T", "-x", "-oRemoteCommand=none", "-oClearAllForwardings=yes",
           "-oServerAliveInterval=10", "-oServerAliveCountMax=6", "--", destination, "/bin/sh",
           NULL);

    struct error error;

    error_system(&error, errno, "cannot run ssh");
    error_remedy(&error, "install OpenSSH's client (openssh-client), or put it on the PATH");
    log_error(&error);
    _exit(NOT_FOUND);
}

struct ssh *ssh_new(const char *destination, struct error *error)
{
    AUTO(ssh) struct ssh *ssh = NEW(struct ssh);
    int ends[2] = {-1, -1};

    ssh->destination = destination;
    sigprocmask(SIG_BLOCK, NULL, &ssh->earlier_mask);
    ssh->signals = signals_catch();

    bool can_fork =
        ssh->signals >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
    AUTO_CLOSE int theirs = ends[1];

    ssh->fd = ends[0];
    ssh->pid = can_fork ? fork() : -1;
    if (ssh->pid == 0)
        become_ssh(destination, theirs);
    if (ssh->pid < 0) {
        error_system(error, errno, "cannot start ssh");
        return NULL;
    }
    return TAKE(ssh);
}

static bool take_signal(struct ssh *ssh)
{
    struct signalfd_siginfo pending;

    if (read(ssh->signals, &pending, sizeof(pending)) != sizeof(pending))
        return false;
    ssh->signal = (int)pending.ssi_signo;
    shutdown_note_signal();
    return true;
}

void ssh_free(struct ssh *ssh)
{
    if (!ssh)
        return;
    if (ssh->pid > 0) {
        kill(ssh->pid, END_SIGNAL);
        waitpid(ssh->pid, NULL, 0);
    }
    while (take_signal(ssh))
        continue;
    sigprocmask(SIG_SETMASK, &ssh->earlier_mask, NULL);
    descriptor_auto(&ssh->signals);
    descriptor_auto(&ssh->fd);
    buffer_release(&ssh->incoming);
    buffer_release(&ssh->outgoing);
    free(ssh);
}

/* If the far side has stopped reading, what it says last tells why. */
static void send_some(struct ssh *ssh)
{
    struct buffer *out = &ssh->outgoing;
    ssize_t size = send(ssh->fd, out->bytes, out->size, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (size >= 0 || errno != EAGAIN)
        buffer_consume(out, size < 0 ? out->size : (size_t)size);
}

static enum ssh_events receive_some(struct ssh *ssh)
{
    ssize_t size =
        recv(ssh->fd, buffer_reserve(&ssh->incoming, READ_SIZE), READ_SIZE, MSG_DONTWAIT);

    ssh->incoming.size += MAX(size, 0);
    return size > 0 || (size < 0 && errno == EAGAIN) ? SSH_MOVED : SSH_CLOSED;
}

enum ssh_events ssh_wait(struct ssh *ssh, int other)
{
    struct pollfd waits[] = {
        {ssh->fd, POLLIN | (ssh->outgoing.size ? POLLOUT : 0), 0},
        {other, POLLIN, 0},
        {ssh->signals, POLLIN, 0},
    };

    /* At a terminal, ssh may be asking for a password. Later, it ends a connection that is dead. */
    bool is_timed = !ssh->has_heard && !isatty(STDIN_FILENO);
    struct wait wait = wait_begin(2 * MINUTE, "%s to answer", ssh->destination);

    while (poll(waits, LENGTH(waits), is_timed ? WAIT_SLICE / MILLISECOND : -1) <= 0)
        if (is_timed && !wait_may_go_on(&wait))
            return SSH_CLOSED;
    ssh->has_heard |= waits[0].revents & POLLIN;
    if (take_signal(ssh))
        return SSH_SIGNALLED;
    if (waits[0].revents & POLLOUT)
        send_some(ssh);
    return waits[1].revents ? SSH_OTHER_IS_READABLE : receive_some(ssh);
}

int ssh_close(struct ssh *ssh)
{
    struct timespec pause = clock_timespec(2 * MILLISECOND);
    int64_t deadline = clock_monotonic() + EXIT_TIMEOUT;
    int status = 0;

    shutdown(ssh->fd, SHUT_WR);
    while (waitpid(ssh->pid, &status, WNOHANG) == 0) {
        if (clock_monotonic() > deadline)
            kill(ssh->pid, SIGKILL);
        nanosleep(&pause, NULL);
    }
    ssh->pid = 0;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
