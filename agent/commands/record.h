/* The parts of `record` that the host's version, which can also record elsewhere, builds on. */
#pragma once

#include "agent/agent.h"
#include "common/cli/command.h"

struct record_settings {
    struct agent_options agent;
    const char *output; /* NULL for the default */
    uint64_t repeat;    /* 0 for once */
};

/* Opens the output that the settings name. */
struct recording_writer *record_open_output(const struct record_settings *settings,
                                            struct error *error);
/* Shows the hotspots of the finished recording, unless it went down a pipe. */
bool record_show_result(const struct record_settings *settings, struct error *error);
