/* A program is a table of commands. This parses, prints help, and runs the one that was named. */
#pragma once

#include "common/cli/options.h"

#define VIRTPROF_VERSION "0.2.0"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_NOT_MET = 3,
};

/* What to type in place of another tool's option or command. A table ends with NULL `words`. */
struct usage_hint {
    const char *words;  /* with spaces between them */
    const char *advice; /* in the last row: for any other word, or NULL */
};

struct command {
    const char *name;
    const char *summary;     /* one line, for the list of commands; NULL keeps it off that list */
    const char *usage;       /* what follows the name */
    const char *description; /* lines of up to 80 columns */
    const char *examples;    /* lines; in one that starts with "$ ", that stands for the program */
    const struct option_group *groups;
    const struct usage_hint *hints; /* for options that are refused; or NULL */
    enum operands operands;
    size_t settings_size;
    /* Returns the exit status. */
    int (*run)(void *settings, const struct arguments *arguments);

    /*
     * If set, this command adds to another: its usage, description, examples and groups follow the
     * base's, whose summary, hints and operands it has. The base's options fill `base_settings`.
     */
    const struct command *base;
};

/* A command joined to its base, if it has one. The base's settings follow its own. */
struct command *command_whole(const struct command *command);
void command_free(struct command *whole);
DEFINE_AUTO(command)

struct program {
    const char *name;
    const char *summary;
    const struct command *const *commands; /* ends with NULL */
    const struct usage_hint *hints;        /* for commands that it lacks; or NULL */
};

int program_main(const struct program *program, char **argv);

/* Runs another command in place of this one, whose settings it frees. `words` end with NULL. */
int command_run(const char *name, char **words);

/* Prints the error and returns the exit status that goes with it. */
int command_fail(const struct error *error);
