/* Holds the place of each command until its own file is there. */
#include "agent/commands/commands.h"

__attribute__((weak)) const struct command stream_command = {.name = "stream", .summary = ""};
