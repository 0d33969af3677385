/* A file without section headers still tells the dynamic linker where its symbols are. */
#pragma once

#include "agent/elf/elf_file.h"

/* Makes up the sections that naming needs: the code, .dynstr and .dynsym. */
void dynamic_section_restore_headers(struct elf_file *file);
