/* The command to suggest where only ptrace works: the user's own, with --sampler ptrace. */
#pragma once

#include "common/cli/options.h"

/* Carries it to an agent that runs through --ssh, whose own command line the user never saw. */
#define PTRACE_COMMAND_VARIABLE "VIRTPROF_PTRACE_COMMAND"

/* Quoted for a shell. `name` is that of the running command. The caller frees the result. */
char *ptrace_command(const char *name, const struct arguments *arguments);
