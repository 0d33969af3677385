/* The commands that only virtprof has, or has more of than the agent. */
#pragma once

#include "common/cli/command.h"

extern const struct command collect_command;
extern const struct command guests_command;
extern const struct command host_dump_command;
extern const struct command host_probe_command;
extern const struct command host_record_command;
extern const struct command host_report_command;
extern const struct command host_stat_command;
extern const struct command import_command;
extern const struct command serve_command;
extern const struct command token_command;
extern const struct command top_command;

/* With no source named: $VIRTPROF_STORE, or if no recording is at hand, the packaged store. */
const char *implied_store(void);
