/* The static agents that came with this program. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* Reads the one for a machine, given as `uname -sm` prints it. */
bool agent_file_read(const char *machine, struct buffer *agent, struct error *error);
