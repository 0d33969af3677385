/* A program's manual page and bash completion, from the tables that parse its command line. */
#pragma once

#include "common/cli/command.h"

void manual_print_page(const struct program *program, FILE *out);
void manual_print_completion(const struct program *program, FILE *out);
