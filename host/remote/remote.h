/* Runs one of the agent's commands on another machine, as if it ran here. */
#pragma once

#include "common/cli/options.h"

struct remote_settings {
    const char *destination; /* NULL for this machine */
    bool sudo;
};

extern const struct option_spec remote_options[];

struct remote_job {
    const char *command;
    const struct arguments *arguments; /* all are passed on, but remote_options and the next */

    /* The option whose file belongs on this machine, or NULL. The far side's goes to take(). */
    const char *result_option;
    bool (*take)(void *context, const void *bytes, size_t size, struct error *error);
    /* In place of take(), if the option names a folder of text files. The name stays inside it. */
    bool (*take_file)(void *context, const char *name, char *text, struct error *error);
    void *context;

    const char *ptrace_command; /* as in struct agent_options */
};

/* Fails if --sudo came without --ssh. */
bool remote_check(const struct remote_settings *settings, struct error *error);
/* The value that the option was last given, or NULL. */
const char *remote_option_value(const struct arguments *arguments, const char *name);

/* True if the command ran to its end and its result was taken, whatever its exit status. */
bool remote_run(const struct remote_settings *settings, const struct remote_job *job, int *status,
                struct error *error);
