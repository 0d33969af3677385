/*
 * Runs commands in a guest for the tests outside. Each line of input is "JOB USER_ID", where JOB
 * is a folder shared with the host. It holds `command`, and gets `pid`, `stdout`, `stderr` and,
 * last of all, `status`. A shell would not do: its background jobs ignore SIGINT.
 */
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void redirect(int descriptor, const char *path, int flags)
{
    int opened = open(path, flags | O_CLOEXEC);

    if (opened < 0 || dup2(opened, descriptor) < 0)
        err(127, "%s", path);
}

static void write_number(const char *path, int number)
{
    FILE *file = fopen(path, "we");

    if (!file || fprintf(file, "%d\n", number) < 0 || fclose(file) != 0)
        err(127, "%s", path);
}

static _Noreturn void become_command(uid_t user)
{
    char *command = NULL;
    size_t size = 0;

    setsid();
    write_number("pid", getpid());
    FILE *file = fopen("command", "re");
    if (!file || getdelim(&command, &size, '\0', file) < 0)
        err(127, "command");

    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    redirect(STDOUT_FILENO, "stdout", O_WRONLY | O_APPEND);
    redirect(STDERR_FILENO, "stderr", O_WRONLY | O_APPEND);
    if (chdir("/work") < 0 || setgroups(0, NULL) < 0 || setgid(user) < 0 || setuid(user) < 0)
        err(127, "cannot become user %u in /work", user);
    setenv("HOME", user == 0 ? "/root" : "/home/user", 1);
    execl("/bin/sh", "sh", "-c", command, NULL);
    err(127, "/bin/sh");
}

static _Noreturn void supervise(const char *job, uid_t user)
{
    int status;

    signal(SIGCHLD, SIG_DFL);
    if (chdir(job) < 0)
        err(127, "%s", job);

    pid_t child = fork();
    if (child == 0)
        become_command(user);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        err(127, "%s", job);
    write_number("status", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
    _exit(0);
}

int main(void)
{
    char line[256];

    signal(SIGCHLD, SIG_IGN);
    signal(SIGPIPE, SIG_DFL);
    puts("the runner is ready");
    fflush(stdout);
    while (fgets(line, sizeof line, stdin)) {
        char *user = strchr(line, ' ');

        if (user && fork() == 0) {
            *user = '\0';
            supervise(line, strtoul(user + 1, NULL, 10));
        }
    }
    return 0;
}
