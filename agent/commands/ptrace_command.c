#include "agent/commands/ptrace_command.h"

#include "common/buffer.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789%+,-./:=@_"

static void append_quoted(struct buffer *line, const char *word)
{
    AUTO_FREE char *printable = text_printable(word);

    if (*word && !word[strspn(word, PLAIN)]) {
        buffer_printf(line, "%s", word);
    } else if (text_equal(printable, word)) {
        buffer_printf(line, "'");
        for (; *word; word++)
            buffer_printf(line, *word == '\'' ? "'\\%c'" : "%c", *word);
        buffer_printf(line, "'");
    } else {
        buffer_printf(line, "$'");
        for (; *word; word++)
            buffer_printf(line, strchr(PLAIN " ()", *word) ? "%c" : "\\x%02x", (uint8_t)*word);
        buffer_printf(line, "'");
    }
}

char *ptrace_command(const char *name, const struct arguments *arguments)
{
    AUTO(buffer) struct buffer line = {0};
    const char *relayed = getenv(PTRACE_COMMAND_VARIABLE);
    bool is_option = true;

    if (relayed) {
        char *command = text_copy(relayed);

        unsetenv(PTRACE_COMMAND_VARIABLE); /* a profiled command must not inherit it */
        return command;
    }
    append_quoted(&line, program_invocation_name);
    buffer_printf(&line, " %s --sampler ptrace", name);
    for (char **word = arguments->typed; *word; word++) {
        is_option &= *word != arguments->operands[0];
        /* The user may have typed --sampler auto. */
        if (is_option && text_equal(*word, "--sampler")) {
            word++;
        } else if (!is_option || !text_starts_with(*word, "--sampler=")) {
            buffer_printf(&line, " ");
            append_quoted(&line, *word);
        }
    }
    return text_copy(buffer_text(&line));
}
