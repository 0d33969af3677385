/* The far end of --ssh: runs another of the agent's commands for the caller on standard input. */
#include "agent/commands/commands.h"
#include "agent/commands/ptrace_command.h"
#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "common/text.h"
#include "proto/net/ssh_relay.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define ARGUMENT_LIMIT (1 << 20)

/* The first three are descriptors too. */
enum line {
    INPUT,
    OUTPUT,
    ERRORS,
    RESULT,
    LINE_COUNT
};

static const enum relay_kind kinds[LINE_COUNT] = {
    [OUTPUT] = RELAY_OUTPUT, [ERRORS] = RELAY_ERRORS, [RESULT] = RELAY_RESULT};

/* There is one in a process, which ends with it. nftw() passes no context to its visitor. */
static struct {
    ARRAY(char *) words;
    char *folder; /* for the command to fill, or NULL */
    pid_t child;  /* leads a process group; 0 until it has started */
    int ours[LINE_COUNT], theirs[LINE_COUNT], child_ends;
    struct buffer received, input;
    bool is_abandoned;
} relay;

static void tell(enum relay_kind kind, const void *bytes, size_t size)
{
    AUTO(buffer) struct buffer packet = {0};

    relay_write(&packet, kind, bytes, size);
    file_write_all(STDOUT_FILENO, packet.bytes, packet.size); /* a hang-up shows on the input */
}

/* Returns how many bytes it passed on. */
static size_t pass_on(int fd, enum relay_kind kind)
{
    uint8_t bytes[RELAY_CHUNK];
    ssize_t size = read(fd, bytes, sizeof(bytes));

    if (size > 0)
        tell(kind, bytes, size);
    return MAX(size, 0);
}

static _Noreturn void become_command(void)
{
    sigset_t none;

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int line = INPUT; line <= ERRORS; line++)
        dup2(relay.theirs[line], line);
    execv(relay.words.items[0], relay.words.items);
    log_warning("cannot run %s: %m", relay.words.items[0]);
    _exit(EXIT_FAILED);
}

static bool start(struct error *error)
{
    ARRAY_PUSH(&relay.words, NULL);
    relay.child = fork();
    if (relay.child == 0)
        become_command();
    if (relay.child < 0)
        return error_system(error, errno, "cannot start a process");
    descriptor_auto(&relay.theirs[INPUT]);
    tell(RELAY_WANTS_INPUT, "", 0);
    return true;
}

/*
 * As a terminal would, this reaches the whole group; but for the process that the agent launched,
 * to which the agent passes it on. Many programs take a second Ctrl-C for impatience.
 */
static void interrupt(int number)
{
    AUTO(array) pid_list processes = {0};
    struct task_status status;

    kill(relay.child, number);
    task_list_processes(&processes);
    ARRAY_EACH (pid, &processes)
        if (*pid != relay.child && getpgid(*pid) == relay.child &&
            task_read_status(*pid, *pid, &status) && status.parent != relay.child)
            kill(*pid, number);
}

static bool make_folder(struct error *error)
{
    AUTO_FREE char *path = text_format("%s/virtprof-XXXXXX", getenv("TMPDIR") ?: "/tmp");

    if (!mkdtemp(path))
        return error_system(error, errno, "cannot make the folder %s", path);
    relay.folder = TAKE(path);
    return true;
}

static bool prepare(const struct relay_packet *packet, struct error *error)
{
    AUTO_FREE char *word = duplicate(packet->bytes, packet->size);

    if (packet->kind == RELAY_START)
        return start(error);
    if (packet->kind == RELAY_ARGUMENT && relay.words.count < ARGUMENT_LIMIT) {
        ARRAY_PUSH(&relay.words, TAKE(word));
    } else if (packet->kind == RELAY_PTRACE_COMMAND) {
        setenv(PTRACE_COMMAND_VARIABLE, word, true);
    } else if (packet->kind == RELAY_FILE_OPTION) {
        /* By path, so that what the command launches does not inherit the pipe. */
        ARRAY_PUSH(&relay.words,
                   text_format("%s/proc/%d/fd/%d", word, getpid(), relay.theirs[RESULT]));
    } else if (packet->kind == RELAY_FOLDER_OPTION && !relay.folder) {
        if (!make_folder(error))
            return false;
        ARRAY_PUSH(&relay.words, text_format("%s%s", word, relay.folder));
    } else {
        return error_set(error, "the caller's request makes no sense");
    }
    return true;
}

static bool obey(const struct relay_packet *packet, struct error *error)
{
    if (!relay.child)
        return prepare(packet, error);
    if (packet->kind == RELAY_SIGNAL)
        interrupt(packet->bytes[0]);
    else if (packet->kind != RELAY_INPUT || relay.input.size > 0)
        return error_set(error, "the caller's request makes no sense");
    else if (packet->size == 0)
        descriptor_auto(&relay.ours[INPUT]);
    else
        buffer_append(&relay.input, packet->bytes, packet->size);
    return true;
}

static bool receive_caller(struct error *error)
{
    ssize_t size = read(STDIN_FILENO, buffer_reserve(&relay.received, RELAY_CHUNK), RELAY_CHUNK);

    if (size <= 0)
        return error_set(error, "the caller has gone");
    relay.received.size += size;

    struct cursor cursor = cursor_over(relay.received.bytes, relay.received.size);

    for (struct relay_packet packet; (packet = relay_read(&cursor)).kind != RELAY_INCOMPLETE;)
        if (!obey(&packet, error))
            return false;
    buffer_consume(&relay.received, cursor.at);
    return true;
}

static void feed_input(void)
{
    ssize_t size = write(relay.ours[INPUT], relay.input.bytes, relay.input.size);

    if (size < 0 && errno != EAGAIN)
        descriptor_auto(&relay.ours[INPUT]);
    buffer_consume(&relay.input, MAX(size, 0));
    if (relay.input.size == 0)
        tell(RELAY_WANTS_INPUT, "", 0);
}

/* Returns the command's exit status, as a shell would give it. */
static int attend(void)
{
    struct signalfd_siginfo pending;
    struct error error;
    int status;

    while (waitpid(relay.child, &status, WNOHANG) != relay.child) {
        struct pollfd waits[LINE_COUNT + 2] = {
            [INPUT] = {relay.input.size ? relay.ours[INPUT] : -1, POLLOUT, 0},
            [LINE_COUNT] = {relay.is_abandoned ? -1 : STDIN_FILENO, POLLIN, 0},
            [LINE_COUNT + 1] = {relay.child_ends, POLLIN, 0},
        };

        for (int line = OUTPUT; line < LINE_COUNT; line++)
            waits[line] = (struct pollfd){relay.ours[line], POLLIN, 0};
        poll(waits, LENGTH(waits), -1);
        for (int line = OUTPUT; line < LINE_COUNT; line++)
            if (waits[line].revents)
                pass_on(relay.ours[line], kinds[line]);
        if (waits[INPUT].revents)
            feed_input();
        if (waits[LINE_COUNT].revents && !receive_caller(&error)) {
            relay.is_abandoned = true;
            descriptor_auto(&relay.ours[INPUT]);
            interrupt(SIGTERM);
        }
        while (read(relay.child_ends, &pending, sizeof(pending)) > 0)
            continue;
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Only what is there now: something that the command left behind may write for ever. */
static void pass_on_the_rest(enum line line)
{
    int left = 0;

    ioctl(relay.ours[line], FIONREAD, &left);
    for (size_t size = 1; left > 0 && size > 0; left -= (int)size)
        size = pass_on(relay.ours[line], kinds[line]);
}

static int send_and_remove(const char *path, UNUSED const struct stat *status, int type,
                           UNUSED struct FTW *place)
{
    AUTO_CLOSE int fd = type == FTW_F ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd >= 0) {
        const char *name = path + strlen(relay.folder) + 1;
        AUTO(buffer) struct buffer file = {0};

        buffer_append(&file, name, strlen(name) + 1);
        if (file_read_all(fd, RELAY_PACKET_LIMIT - file.size, &file))
            tell(RELAY_FILE, file.bytes, file.size);
    }
    remove(path);
    return 0;
}

static bool set_up(struct error *error)
{
    sigset_t child_ends;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&child_ends);
    sigaddset(&child_ends, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ends, NULL);
    relay.child_ends = signalfd(-1, &child_ends, SFD_CLOEXEC | SFD_NONBLOCK);
    for (int line = 0; line < LINE_COUNT; line++) {
        int ends[2];

        if (relay.child_ends < 0 || pipe2(ends, O_CLOEXEC) != 0)
            return error_system(error, errno, "cannot open descriptors");
        relay.ours[line] = ends[line == INPUT];
        relay.theirs[line] = ends[line != INPUT];
        fcntl(relay.ours[line], F_SETFL, O_NONBLOCK);
    }
    ARRAY_PUSH(&relay.words, file_read_link("/proc/self/exe"));
    return relay.words.items[0] || error_system(error, errno, "cannot read /proc/self/exe");
}

static int refuse(const struct error *error)
{
    AUTO_FREE char *line = text_format("virtprof: %s\n", error->message);

    tell(RELAY_ERRORS, line, strlen(line));
    return EXIT_FAILED;
}

static int run_relay(UNUSED void *settings, UNUSED const struct arguments *arguments)
{
    struct error error;

    if (!set_up(&error))
        return command_fail(&error);
    dprintf(STDOUT_FILENO, "\n" RELAY_MARK RELAY_READY "\n");
    while (!relay.child && receive_caller(&error))
        continue;

    uint8_t status = relay.child > 0 ? attend() : refuse(&error);

    for (int line = OUTPUT; line < LINE_COUNT; line++)
        pass_on_the_rest(line);
    if (relay.folder)
        nftw(relay.folder, send_and_remove, 8, FTW_DEPTH | FTW_PHYS);
    tell(RELAY_EXIT, &status, 1);
    return EXIT_DONE;
}

const struct command relay_command = {
    .name = RELAY_COMMAND,
    .description = "What --ssh starts on the far side. It is not for typing.",
    .run = run_relay,
};
