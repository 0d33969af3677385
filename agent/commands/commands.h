/* The commands that both programs have. */
#pragma once

#include "common/cli/command.h"

extern const struct command check_environment_command;
extern const struct command dump_command;
extern const struct command list_command;
extern const struct command probe_command;
extern const struct command record_command;
extern const struct command report_command;
extern const struct command stat_command;
extern const struct command stream_command;

/* As in perf. They are on no list. */
extern const struct command annotate_command, diff_command, script_command;
extern const struct usage_hint perf_command_hints[];

/* The agent alone. */
extern const struct command relay_command;
