/* Where the symbols of a stripped file have gone. */
#pragma once

#include "agent/elf/elf_file.h"

/* The separate debug file of `file`, which lies at `path`, by build ID or debuglink; or NULL. */
struct elf_file *debug_file_find(struct elf_file *file, const char *path, uint32_t view);
/* The small one that Fedora and its relatives pack into .gnu_debugdata, or NULL. */
struct elf_file *debug_file_unpack(struct elf_file *file);
