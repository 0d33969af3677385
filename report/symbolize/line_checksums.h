/* The MD5 sums of source files that DWARF 5 may have, as from Clang. libdw steps over them. */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"

/* Appends those of all the files in the table at `offset` in .debug_line; none if it is damaged. */
void line_checksums_read(struct cursor section, uint64_t offset, struct buffer *sums);
