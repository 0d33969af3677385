#include "agent/commands/ptrace_command.h"

#include "common/cli/shell_quote.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>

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
    shell_quote(&line, program_invocation_name);
    buffer_printf(&line, " %s --sampler ptrace", name);
    for (char **word = arguments->typed; *word; word++) {
        is_option &= *word != arguments->operands[0];
        /* The user may have typed --sampler auto. */
        if (is_option && text_equal(*word, "--sampler")) {
            word++;
        } else if (!is_option || !text_starts_with(*word, "--sampler=")) {
            buffer_printf(&line, " ");
            shell_quote(&line, *word);
        }
    }
    return text_copy(buffer_text(&line));
}
