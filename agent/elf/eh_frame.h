/* Finds a function's entry in .eh_frame or .debug_frame, reading little else of the section. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/elf/elf_file.h"

/* A frame description entry, with what it takes from its common entry. */
struct frame_entry {
    struct range code;
    uint64_t code_alignment, return_register;
    int64_t data_alignment;
    bool is_signal_frame;
    struct cursor common_instructions, instructions;
};

struct frame_table;

/* NULL if the file has no such table. The file must outlive it. */
struct frame_table *frame_table_of_eh_frame(struct elf_file *file);
struct frame_table *frame_table_of_debug_frame(struct elf_file *file);
void frame_table_free(struct frame_table *table);

/* `table` may be NULL. */
bool frame_table_find(struct frame_table *table, uint64_t address, struct frame_entry *entry);
