/* Holds the place of each command until its own file is there. */
#include "agent/commands/commands.h"

__attribute__((weak)) const struct command record_command = {.name = "record", .summary = ""};
__attribute__((weak)) const struct command stream_command = {.name = "stream", .summary = ""};
