/* Reads a JIT's file into its index, as far as the batch's allowance goes. For jit_file.c. */
#pragma once

#include "agent/elf/memory_budget.h"
#include "agent/symbols/jit_code_check.h"
#include "agent/symbols/jit_file.h"
#include "agent/symbols/jit_index.h"

#define READ_ALLOWANCE ((int64_t)(256 * MIB)) /* in each batch */

struct jit_file {
    const struct jit_format *format;
    struct process_view process;
    struct file_request request;
    char *path;
    uint64_t key; /* for current_input.h */
    int64_t born_at, look_interval;
    struct budget_item budget;

    struct jit_reader reader;
    uint64_t read_start, read_end; /* the offsets of what the index has been given */
    int64_t checked_at, allowance;
    int64_t good_until; /* for samples up to then, there is nothing new to read */
    bool is_behind, is_pythons;
    bool ends_in_record; /* all is read, and the rest of the last is in the JIT's buffer */
    struct jit_code_check code_check;

    struct jit_index index;
    uint64_t record_count;
    struct map functions; /* by place */
    size_t functions_size;
};

/* Records with times wait until a sample is as late, so that the index is as things were then. */
void jit_scan_newer(struct jit_file *file, int64_t time);
/* The records before those that the index has been given. */
void jit_scan_older(struct jit_file *file);
/* Those at `places`, for what the index has dropped around `address`. */
void jit_scan_again(struct jit_file *file, uint64_t address, struct range places);
/* As an entry of the index has it. */
uint32_t jit_scan_hash_name(struct cursor name);
