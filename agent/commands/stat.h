/* The parts of `stat`, for a program that adds options of its own to it. */
#pragma once

#include "agent/target/selection.h"
#include "common/command.h"

struct stat_settings {
    struct selection targets; /* for target_options */

    /* For stat_options, which is a group at the offset of this whole struct. */
    string_list events;
    int64_t interval, duration; /* 0 if not given */
    const char *output;
    bool topdown, json;
};

extern const struct option_spec stat_options[];

/* The whole command, on this machine. Returns the exit status. */
int stat_run(struct stat_settings *settings, const struct arguments *arguments);
