#include "host/remote/remote.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/signals.h"
#include "common/text.h"
#include "host/remote/login.h"
#include "proto/net/ssh_relay.h"

#include <errno.h>
#include <unistd.h>

#define FILE_LIMIT 1024
#define RUNNING (-1)

struct remote_session {
    struct ssh *ssh;
    const struct remote_job *job;
    bool wants_input;
    int64_t interrupted_at; /* or 0 */
    size_t file_count;
    int status;
};

static bool option_destination(void *field, const char *text, struct error *error)
{
    if (*text == '-')
        return error_usage(error, "'%s' is no destination; ssh's options go in ~/.ssh/config",
                           text);
    return option_text(field, text, error);
}

const struct option_spec remote_options[] = {
    {"ssh", 0, "DEST", option_destination, offsetof(struct remote_settings, destination),
     "run on another machine, through your ssh: [USER@]HOST, or a name in ~/.ssh/config", NULL},
    {"sudo", 0, NULL, option_flag, offsetof(struct remote_settings, sudo),
     "with --ssh, run there as root", NULL},
    {0},
};

bool remote_check(const struct remote_settings *settings, struct error *error)
{
    if (settings->destination || !settings->sudo)
        return true;
    error_usage(error, "--sudo needs --ssh");
    return error_remedy(error, "on this machine, put sudo before the command");
}

const char *remote_option_value(const struct arguments *arguments, const char *name)
{
    const char *value = NULL;

    ARRAY_EACH (option, &arguments->given)
        if (text_equal(option->spec->name, name))
            value = option->value;
    return value;
}

static bool stays_here(const struct remote_job *job, const struct option_spec *spec)
{
    TABLE_EACH (own, remote_options)
        if (spec == own)
            return true;
    return job->result_option && text_equal(spec->name, job->result_option);
}

static void send_text(struct ssh *ssh, enum relay_kind kind, const char *text)
{
    relay_write(&ssh->outgoing, kind, text, strlen(text));
}

static void send_option(struct ssh *ssh, enum relay_kind kind, const char *name, const char *value)
{
    AUTO_FREE char *word = text_format("--%s%s%s", name, value ? "=" : "", value ? value : "");

    send_text(ssh, kind, word);
}

static void send_command(struct ssh *ssh, const struct remote_job *job)
{
    send_text(ssh, RELAY_ARGUMENT, job->command);
    ARRAY_EACH (option, &job->arguments->given)
        if (!stays_here(job, option->spec))
            send_option(ssh, RELAY_ARGUMENT, option->spec->name, option->value);
    if (job->result_option)
        send_option(ssh, job->take_file ? RELAY_FOLDER_OPTION : RELAY_FILE_OPTION,
                    job->result_option, "");
    send_text(ssh, RELAY_ARGUMENT, "--");
    for (char **operand = job->arguments->operands; *operand; operand++)
        send_text(ssh, RELAY_ARGUMENT, *operand);
    /* One that fills a remedy is not shown, so the environment need hold no more of it. */
    if (job->ptrace_command) {
        size_t size = strnlen(job->ptrace_command, sizeof((struct error){0}.remedy));

        relay_write(&ssh->outgoing, RELAY_PTRACE_COMMAND, job->ptrace_command, size);
    }
    send_text(ssh, RELAY_START, "");
}

static bool take_file(struct remote_session *session, const struct relay_packet *packet,
                      struct error *error)
{
    const struct remote_job *job = session->job;
    struct cursor cursor = cursor_over(packet->bytes, packet->size);
    const char *name = cursor_string(&cursor);
    AUTO_FREE char *text = duplicate(packet->bytes + cursor.at, cursor_left(&cursor));

    if (++session->file_count > FILE_LIMIT || !*name || *name == '/' || strstr(name, ".."))
        return error_set(error, "refused the file '%s' from %s", name, session->ssh->destination);
    return job->take_file(job->context, name, text, error);
}

static bool take_packet(struct remote_session *session, const struct relay_packet *packet,
                        struct error *error)
{
    const struct remote_job *job = session->job;

    if (packet->kind == RELAY_OUTPUT)
        return file_write_all(STDOUT_FILENO, packet->bytes, packet->size) ||
               error_system(error, errno, "cannot write to standard output");
    if (packet->kind == RELAY_RESULT && job->result_option && job->take)
        return job->take(job->context, packet->bytes, packet->size, error);
    if (packet->kind == RELAY_FILE && job->result_option && job->take_file)
        return take_file(session, packet, error);

    if (packet->kind == RELAY_ERRORS)
        file_write_all(STDERR_FILENO, packet->bytes, packet->size);
    else if (packet->kind == RELAY_WANTS_INPUT)
        session->wants_input = job->arguments->operand_count > 0;
    else if (packet->kind == RELAY_EXIT)
        session->status = packet->bytes[0];
    else
        return error_set(error, "what %s sends is not from the agent", session->ssh->destination);
    return true;
}

static bool take_packets(struct remote_session *session, struct error *error)
{
    struct buffer *incoming = &session->ssh->incoming;
    struct cursor cursor = cursor_over(incoming->bytes, incoming->size);

    for (struct relay_packet packet; (packet = relay_read(&cursor)).kind != RELAY_INCOMPLETE;)
        if (!take_packet(session, &packet, error))
            return false;
    buffer_consume(incoming, cursor.at);
    return true;
}

/* Reading the terminal would stop a job in the background, though its command may want nothing. */
static int input_to_watch(const struct remote_session *session)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);

    if (!session->wants_input || session->ssh->outgoing.size > 0)
        return -1;
    return foreground < 0 || foreground == getpgrp() ? STDIN_FILENO : -1;
}

static void pass_input(struct remote_session *session)
{
    uint8_t bytes[RELAY_CHUNK];
    ssize_t size = read(STDIN_FILENO, bytes, sizeof(bytes));

    if (size < 0 && errno == EAGAIN)
        return;
    relay_write(&session->ssh->outgoing, RELAY_INPUT, bytes, MAX(size, 0));
    session->wants_input = false;
}

/* The first asks the far side to finish. Another gives up on it, as the link may be dead. */
static bool pass_signal(struct remote_session *session, struct error *error)
{
    uint8_t number = session->ssh->signal;
    int64_t now = clock_monotonic();

    if (session->interrupted_at)
        return now - session->interrupted_at < DOUBLE_SIGNAL_WINDOW ||
               error_set(error, "gave up waiting for %s to finish", session->ssh->destination);
    session->interrupted_at = now;
    relay_write(&session->ssh->outgoing, RELAY_SIGNAL, &number, 1);
    return true;
}

static bool take_turn(struct remote_session *session, struct error *error)
{
    switch (ssh_wait(session->ssh, input_to_watch(session))) {
    case SSH_MOVED:
        return take_packets(session, error);
    case SSH_OTHER_IS_READABLE:
        pass_input(session);
        return true;
    case SSH_SIGNALLED:
        return pass_signal(session, error);
    case SSH_CLOSED:
        break;
    }
    return error_set(error, "lost the connection to %s", session->ssh->destination);
}

/* After a failure the connection is dropped, which makes the agent end what it started. */
bool remote_run(const struct remote_settings *settings, const struct remote_job *job, int *status,
                struct error *error)
{
    AUTO(ssh) struct ssh *ssh = ssh_new(settings->destination, error);
    struct remote_session session = {.ssh = ssh, .job = job, .status = RUNNING};

    if (!ssh || !login_start_agent(ssh, settings->sudo, error))
        return false;
    send_command(ssh, job);
    while (session.status == RUNNING)
        if (!take_turn(&session, error))
            return false;
    ssh_close(ssh);
    *status = session.status;
    return true;
}
