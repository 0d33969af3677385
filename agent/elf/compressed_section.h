/* Sections that zlib or zstd has compressed. libelf knows the latter only from version 0.189. */
#pragma once

#include "common/base.h"

#include <gelf.h>

/*
 * The section's contents, whether or not they were compressed. NULL if they are damaged, or would
 * unpack to more than `limit` bytes. If it sets `*memory`, the caller frees that after the file.
 */
Elf_Data *compressed_section_data(Elf *elf, Elf_Scn *section, uint64_t limit, void **memory);
