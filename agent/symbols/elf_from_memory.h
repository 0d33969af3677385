/*
 * Only root can open a library that has been deleted, as by an upgrade. Others can still copy what
 * the process has loaded of it, which includes its unwind tables and its exported names.
 */
#pragma once

#include "agent/elf/image.h"
#include "agent/symbols/mapping.h"

/* NULL if the mapping is of no ELF file, or the process's memory may not be read. */
struct image *elf_from_memory(pid_t tid, const struct mapping *mapping);
