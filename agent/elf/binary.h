/* A program or library: all that is known of its functions, from whichever table has it. */
#pragma once

#include "agent/elf/eh_frame.h"
#include "agent/elf/gopclntab.h"

struct binary;

/*
 * Takes the image, and reads nothing yet. Debug files are looked for in `view`, unless that is 0.
 * `key` is what current_input.h knows it by.
 */
struct binary *binary_new(struct image *image, const char *path, uint32_t view, uint64_t key);
void binary_free(struct binary *binary);
DEFINE_AUTO(binary)

uint64_t binary_size(const struct binary *binary);

/* NULL if the file is damaged. It lasts until memory_budget.h evicts. */
struct elf_file *binary_elf(struct binary *binary);

/* Addresses are those of the file, as objdump shows them. */
bool binary_find_frame_entry(struct binary *binary, uint64_t address, struct frame_entry *entry);
/* Of a function that has no name: by its unwind range, or else by its instructions. */
uint64_t binary_function_start(struct binary *binary, uint64_t address);
bool binary_find_go_function(struct binary *binary, uint64_t address, struct go_function *function);
/* NULL if the function has no name. The name lasts until the next call. */
const char *binary_name(struct binary *binary, uint64_t address);
/* The same for a variable, which begins at `start`. It reads a whole table of symbols. */
const char *binary_variable(struct binary *binary, uint64_t address, uint64_t *start);

/* Whether any table has names for its inner functions too, and whether any has unwind rules. */
bool binary_has_all_names(struct binary *binary);
bool binary_has_frames(struct binary *binary);
