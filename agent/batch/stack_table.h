/*
 * Numbers the stacks and frames of one segment. Numbering is cheap and happens for each sample;
 * symbolization is not, and happens once for each frame, when its batch is closed.
 */
#pragma once

#include "agent/batch/stack.h"
#include "proto/dictionary_writer.h"

struct stack_table;

/* It keeps the modules of its frames alive. Nobody else may add frames to the dictionary. */
struct stack_table *stack_table_new(struct dictionary_writer *dictionary);
void stack_table_free(struct stack_table *table);

uint32_t stack_table_add(struct stack_table *table, const struct stack *stack);
/* How many frames have a number, but are not in the dictionary yet. */
size_t stack_table_count_new_frames(const struct stack_table *table);
void stack_table_symbolize(struct stack_table *table);
size_t stack_table_memory(const struct stack_table *table);
