/* The functions in one .symtab or .dynsym. Their names are read only when they are asked for. */
#pragma once

#include "agent/elf/elf_file.h"

struct symbol_table;

/* `type` is SHT_SYMTAB or SHT_DYNSYM. NULL if the file has none. The file must outlive it. */
struct symbol_table *symbol_table_new(struct elf_file *file, uint32_t type);
void symbol_table_free(struct symbol_table *table);
/* Bytes held. */
size_t symbol_table_memory(const struct symbol_table *table);

/* These two take a NULL table, and give NULL if there is no such symbol. */

/* The function whose size says that it holds `address`. */
const char *symbol_table_function(struct symbol_table *table, uint64_t address);
/* The symbol nearest before `address`, if it is a label: assembly often gives no sizes. */
const char *symbol_table_label(struct symbol_table *table, uint64_t address, uint64_t *start);
