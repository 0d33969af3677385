/*
 * Options as tables. Each row parses its value into a field of the command's settings, which
 * start as all zeros and live as long as the program. Help is printed from the same rows.
 */
#pragma once

#include "common/array.h"
#include "common/error.h"

#include <stdio.h>

/* `text` is NULL for an option that takes no value. */
typedef bool option_parser(void *field, const char *text, struct error *error);

/* A table of these ends with a row of zeros. */
struct option_spec {
    const char *name;  /* without the dashes */
    char letter;       /* or 0 */
    const char *value; /* its name in the help, or NULL; "NAME[,...]" is split at commas */
    option_parser *parse;
    size_t offset; /* of the field, in the group's struct */
    const char *help;
    /*
     * An option takes one value, unless its parser is option_texts, option_pids or option_labels,
     * or this is set. The words after the value that this accepts are further values, as in
     * -p $(pidof x); option_repeats accepts none.
     */
    bool (*continues_with)(const char *word);
};

/* Options that fill one struct, so that commands can share them. A table ends with zeros. */
struct option_group {
    const char *title;
    const struct option_spec *options;
    size_t offset; /* of that struct, in the command's settings */
};

enum operands {
    OPERANDS_NONE,
    OPERANDS_ANYWHERE, /* files or names, mixed with the options */
    OPERANDS_COMMAND,  /* a program to run: the first operand ends the options */
};

struct given_option {
    const struct option_spec *spec;
    const char *value; /* or NULL */
};

typedef ARRAY(struct given_option) given_options;

struct arguments {
    char **typed;    /* all that followed the command's name; ends with NULL */
    char **operands; /* ends with NULL */
    size_t operand_count;
    given_options given;  /* in the order typed, for passing on to another program */
    ARRAY(char *) copies; /* values that are not as typed, which the settings point to */
    char *at_fault;       /* after a failure: the option, as "-x" or "--name"; or NULL */
    bool is_unknown;      /* that one */
    bool wants_help;
    void *base_settings; /* of a command that has a base */
};

/* Parses `arguments->typed`. The caller releases `arguments`, also after a failure. */
bool options_parse(const struct option_group *groups, enum operands operands, void *settings,
                   struct arguments *arguments, struct error *error);
void arguments_release(struct arguments *arguments);
/* Parses one value and adds it to `given`. Refuses a second one where it would replace the first.
 */
bool option_apply(const struct option_spec *spec, void *field, const char *value,
                  given_options *given, struct error *error);
void options_print(const struct option_group *groups, FILE *out);

option_parser option_ignored;            /* has no field */
option_parser option_flag;               /* bool */
option_parser option_text;               /* const char * */
option_parser option_texts;              /* string_list, for a repeatable option */
option_parser option_duration;           /* int64_t */
option_parser option_duration_with_unit; /* int64_t */
option_parser option_refresh_interval;   /* int64_t; refuses what perf takes for ms */
option_parser option_pids;               /* pid_list */
bool option_repeats(const char *word);
bool option_looks_like_pids(const char *word);
