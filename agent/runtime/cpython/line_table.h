/* A code object's table from bytecode to lines, in each of its three forms. */
#pragma once

#include "common/cursor.h"

/* `position` is the frame's, as the capture gives it. */
uint32_t python_line_at(struct cursor table, unsigned minor, uint32_t first_line,
                        uint32_t position);
