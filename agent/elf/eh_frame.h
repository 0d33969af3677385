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

struct eh_frame;

/* NULL if the file has no such table. The file must outlive it. */
struct eh_frame *eh_frame_of_eh_frame(struct elf_file *file);
struct eh_frame *eh_frame_of_debug_frame(struct elf_file *file);
/* A copy of a JIT's table for one function, whose addresses count as if it followed the code. */
struct eh_frame *eh_frame_after_code(struct cursor bytes, struct range code);
void eh_frame_free(struct eh_frame *table);
/* Bytes held, besides those of the file's image. */
size_t eh_frame_memory(const struct eh_frame *table);

/* `table` may be NULL. */
bool eh_frame_find(struct eh_frame *table, uint64_t address, struct frame_entry *entry);
/* The code around `address` that has no entry, for an address that has none. */
struct range eh_frame_gap(struct eh_frame *table, uint64_t address);
