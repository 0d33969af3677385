/* The parts of `record` that the host's version, which can also record elsewhere, builds on. */
#pragma once

#include "agent/guest_names/guest_symbolizer.h"
#include "common/cli/command.h"

/* Tells a symbolizer what the guests' own agents know, between a run's start and its end. */
struct guest_informer {
    void (*start)(struct guest_informer *informer, struct guest_symbolizer *symbolizer);
    void (*stop)(struct guest_informer *informer);
};

struct record_settings {
    struct agent_options agent;
    const char *output; /* NULL for the default */
    uint64_t repeat;    /* 0 for once */
    bool is_quiet;
    string_list guest_kallsyms;
    struct guest_informer *informer; /* or NULL */
};

/* Opens the output that the settings name. */
struct recording_writer *record_open_output(const struct record_settings *settings,
                                            struct error *error);
/* Shows the hotspots of the finished recording, unless it went down a pipe. */
bool record_show_result(const struct record_settings *settings, struct error *error);
