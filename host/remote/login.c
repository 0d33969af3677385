#include "host/remote/login.h"

#include "common/embed.h"
#include "common/log.h"
#include "common/text.h"
#include "host/remote/agents.h"
#include "proto/net/ssh_relay.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#define LINE_LIMIT (64 * KIB)
#define SSH_OWN_FAILURE 255

EMBED(login_script, "host/remote/login.sh");

struct login {
    struct ssh *ssh;
    bool sudo;
    bool has_offered, is_ready;
    struct buffer agent;
};

static bool offer_agent(struct login *login, const char *machine, struct error *error)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];

    if (login->has_offered)
        return error_set(error, "it asks for the agent twice");
    if (!agent_file_read(machine, &login->agent, error))
        return false;
    SHA256(login->agent.bytes, login->agent.size, hash);
    TABLE_EACH (byte, hash)
        buffer_printf(&login->ssh->outgoing, "%02x", *byte);
    buffer_printf(&login->ssh->outgoing, " %zu %s\n", login->agent.size,
                  login->sudo ? "root" : "user");
    login->has_offered = true;
    return true;
}

static bool send_agent(struct login *login, UNUSED const char *detail, UNUSED struct error *error)
{
    log_note("copying the agent to %s (%.1f MB)", login->ssh->destination,
             (double)login->agent.size / 1e6);
    buffer_append(&login->ssh->outgoing, login->agent.bytes, login->agent.size);
    buffer_release(&login->agent);
    return true;
}

/* Reads one line straight into what will be sent. */
static bool pass_typed_line(struct ssh *ssh, int terminal, struct error *error)
{
    enum ssh_events events;

    while ((events = ssh_wait(ssh, terminal)) == SSH_MOVED && ssh->incoming.size < LINE_LIMIT)
        continue;

    char *line = (char *)buffer_reserve(&ssh->outgoing, LINE_LIMIT);
    ssize_t size = events == SSH_OTHER_IS_READABLE ? read(terminal, line, LINE_LIMIT) : 0;

    if (size <= 0 || line[size - 1] != '\n')
        return error_set(error, "no password was given for sudo");
    ssh->outgoing.size += size;
    return true;
}

static bool ask_for_password(struct login *login, UNUSED const char *detail, struct error *error)
{
    AUTO_CLOSE int terminal = login->sudo ? open("/dev/tty", O_RDWR | O_CLOEXEC) : -1;
    struct termios usual, quiet;

    if (terminal < 0 || tcgetattr(terminal, &usual) != 0) {
        error_set(error, "sudo wants a password, and there is no terminal to ask at");
        return error_remedy(error, "log in as root, or give the account NOPASSWD in sudoers");
    }
    quiet = usual;
    quiet.c_lflag &= ~ECHO;
    tcsetattr(terminal, TCSAFLUSH, &quiet);
    dprintf(terminal, "Password for sudo on %s: ", login->ssh->destination);

    bool is_given = pass_typed_line(login->ssh, terminal, error);

    tcsetattr(terminal, TCSAFLUSH, &usual);
    dprintf(terminal, "\n");
    return is_given;
}

static bool note_ready(struct login *login, UNUSED const char *detail, UNUSED struct error *error)
{
    return login->is_ready = true;
}

/* What login.sh, sudo and the agent can say: each has an answer, or else is a failure. */
static const struct {
    const char *word;
    bool (*answer)(struct login *login, const char *detail, struct error *error);
    const char *failure, *remedy;
} login_lines[] = {
    {"machine ", .answer = offer_agent},
    {"send", .answer = send_agent},
    {"password", .answer = ask_for_password},
    {RELAY_READY, .answer = note_ready},
    {"no-place", .failure = "none of ~/.cache, /var/tmp and /tmp there can hold a program",
     .remedy = "one must be writable, and not mounted noexec; or set XDG_CACHE_HOME there"},
    {"not-saved ", .failure = "the agent could not be saved in ", .remedy = "make room there"},
    {"no-sudo", .failure = "it has no sudo", .remedy = "log in as root, or leave out --sudo"},
};

static bool receive(struct login *login, const char *line, struct error *error)
{
    if (!text_starts_with(line, RELAY_MARK)) {
        if (*line)
            log_note("%s: %s", login->ssh->destination, line);
        return true;
    }
    line += strlen(RELAY_MARK);
    TABLE_EACH (known, login_lines) {
        if (!text_starts_with(line, known->word))
            continue;
        if (known->answer)
            return known->answer(login, line + strlen(known->word), error);
        error_set(error, "%s%s", known->failure, line + strlen(known->word));
        return error_remedy(error, "%s", known->remedy);
    }
    return error_set(error, "it said '%s', which makes no sense", line);
}

static bool explain_closing(struct login *login, struct error *error)
{
    int status = ssh_close(login->ssh);

    error_set(error, "%s (exit status %d)",
              login->has_offered && status != SSH_OWN_FAILURE ? "the agent did not start"
                                                              : "ssh failed",
              status);
    return error_remedy(error, "check that `ssh %s %strue` works", login->ssh->destination,
                        login->sudo && login->has_offered ? "sudo " : "");
}

static bool take_step(struct login *login, struct error *error)
{
    struct buffer *incoming = &login->ssh->incoming;
    const uint8_t *end = incoming->size ? memchr(incoming->bytes, '\n', incoming->size) : NULL;

    if (end) {
        AUTO_FREE char *line = duplicate(incoming->bytes, end - incoming->bytes);

        buffer_consume(incoming, end + 1 - incoming->bytes);
        return receive(login, text_trim(line), error);
    }
    if (incoming->size > LINE_LIMIT)
        return error_set(error, "its login prints a line of over %zu bytes", LINE_LIMIT);

    enum ssh_events events = ssh_wait(login->ssh, -1);

    if (events == SSH_CLOSED)
        return explain_closing(login, error);
    return events != SSH_SIGNALLED || error_set(error, "interrupted");
}

bool login_start_agent(struct ssh *ssh, bool sudo, struct error *error)
{
    struct login login = {.ssh = ssh, .sudo = sudo};

    buffer_append(&ssh->outgoing, login_script, EMBEDDED_SIZE(login_script));
    while (!login.is_ready && take_step(&login, error))
        continue;
    buffer_release(&login.agent);
    return login.is_ready || error_prefix(error, "cannot use %s", ssh->destination);
}
