/* What people type for perf: the options that work here too, and the equivalents of the others. */
#pragma once

#include "common/cli/command.h"

/* These fill nothing. They ask for what is done anyway. */
extern const struct option_spec call_graph_options[];

struct perf_report_settings {
    string_list inputs;
    char *sort; /* as --by would have it; or NULL */
};

extern const struct option_spec perf_report_options[]; /* struct perf_report_settings */

/* Turns them into the report's files and its --by. */
bool perf_report_apply(const struct perf_report_settings *settings, string_list *files,
                       const char **by, struct error *error);

extern const struct usage_hint perf_record_hints[], perf_stat_hints[], perf_report_hints[];
