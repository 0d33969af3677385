/*
 * The writing side of a segment's dictionaries. Numbering is cheap and happens for each sample;
 * naming is not, and happens once for each frame, when its batch is closed.
 */
#pragma once

#include "agent/batch/stack.h"
#include "agent/target/process_table.h"

struct dictionary;

/* A dictionary serves one segment, and keeps the modules of its frames alive. */
struct dictionary *dictionary_new(void);
void dictionary_free(struct dictionary *dictionary);

uint32_t dictionary_thread(struct dictionary *dictionary, const struct thread *thread);
uint32_t dictionary_stack(struct dictionary *dictionary, const struct stack *stack);

/* Whether the additions are as many as one batch should carry. */
bool dictionary_has_full_batch(const struct dictionary *dictionary);
/* Whether another batch's additions could take a reader over its limit. */
bool dictionary_is_full(const struct dictionary *dictionary);

/* What is new since the last call. It lasts until the dictionary is next used. */
Virtprof__Dictionary *dictionary_take_additions(struct dictionary *dictionary);
