/* The parts of `report` that do not depend on where the profile comes from. */
#pragma once

#include "common/command.h"
#include "report/profile.h"

/* The settings of report_command. */
struct report_settings;

/* What the host's program can do besides. The agent's has neither. */
struct report_powers {
    /* `output` is the report's path, which must not be a part of the store; or NULL. */
    bool (*load_store)(const char *location, struct profile *profile, const char *output,
                       struct error *error);
    debug_fetcher *fetch_debug_file;
};

/* The whole command. It reads `store` if there is one, else the operands or the default file. */
int report_run(struct report_settings *settings, const struct arguments *arguments,
               const char *store, const struct report_powers *powers);

/* Prints each process's top hotspots in a recording, to standard output. */
bool report_summarize(const char *path, struct error *error);
