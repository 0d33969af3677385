/* Reading Ruby's objects. Any of them may have been freed or moved, and its slot used for another.
 */
#pragma once

#include "agent/runtime/ruby/layout.h"
#include "agent/runtime/runtime.h"

/* The state of a runtime_process. */
struct ruby {
    const struct ruby_layout *layout;
    uint64_t vm;
    uint64_t symbols;  /* where the pointer to the array of all symbols is */
    uint64_t shapes;   /* in 3.2, their array */
    uint64_t code_end; /* of the runtime's file */
};

/* The tables of the cache. */
enum {
    RUBY_SYMBOLS,
    RUBY_METHODS,
    RUBY_ISEQS,
    RUBY_FRAMES,
    RUBY_RETURNS
};

uint64_t ruby_flags(struct runtime_process *process, uint64_t object);
/* 0 if it is no array. Only one that is not embedded has its length checked. */
uint64_t ruby_array_item(struct runtime_process *process, uint64_t array, uint64_t index);
/* Appends it to `text`. A long one is cut. */
bool ruby_read_string(struct runtime_process *process, uint64_t string, struct buffer *text);
/* The text of an ID, which lasts as long as the cache; or NULL. */
const char *ruby_symbol(struct runtime_process *process, uint64_t id);
/* Appends what stands before the name of a class's method: "Cart#", "Cart.", or nothing. */
void ruby_read_owner(struct runtime_process *process, uint64_t class, struct buffer *text);
