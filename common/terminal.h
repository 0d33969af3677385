/* What kind of output a descriptor can take. */
#pragma once

#include "common/base.h"

/* A terminal that understands escape sequences. */
bool terminal_is_interactive(int fd);
/* Interactive, and NO_COLOR is not set. */
bool terminal_wants_color(int fd);
/* Columns; SIZE_MAX for a file or a pipe, where nothing should be cut to fit. */
size_t terminal_width(int fd);
