/* The parts of `report` that do not depend on where the profile comes from. */
#pragma once

#include "common/cli/command.h"
#include "report/annotate/annotation.h"

/* The settings of report_command. */
struct report_settings;

/* What the host's program can do besides. The agent's has none of it. */
struct report_hooks {
    /* `output` is the report's path, which must not be a part of the store; or NULL. */
    bool (*load_store)(const char *location, struct profile *profile, const char *output,
                       struct error *error);
    const char *(*implied_store)(void); /* to read if no source is named; it may give NULL */
    debug_fetcher *fetch_debug_file;
    source_fetcher *fetch_source_file;
};

/* The whole command. `store` is the one that was named, or NULL. */
int report_run(struct report_settings *settings, const struct arguments *arguments,
               const char *store, const struct report_hooks *hooks);

/* Prints the top hotspots of a recording, to standard output. */
bool report_summarize(const char *path, struct error *error);
