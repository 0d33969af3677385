/* Holds the place of each command until its own file is there. */
#include "host/commands/commands.h"

__attribute__((weak)) const struct command collect_command = {.name = "collect", .summary = ""};
__attribute__((weak)) const struct command host_report_command = {.name = "report", .summary = ""};
__attribute__((weak)) const struct command import_command = {.name = "import", .summary = ""};
