/* Holds the place of each command until its own file is there. */
#include "host/commands/commands.h"

__attribute__((weak)) const struct command collect_command = {.name = "collect", .summary = ""};
