/*
 * Managed code describes its frames as Windows does, also on Linux: a table of functions, and for
 * each the codes that undo its prologue. Each exception handler, or funclet, is a function too.
 */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/runtime/runtime.h"

struct function_table {
    uint64_t base; /* which the addresses in it are from */
    uint64_t start;
    uint32_t count;
};

struct managed_function {
    uint32_t index;
    struct range code;
    uint64_t unwind_info;
};

#define FUNCTION_ENTRY_SIZE (HAS_LINK_REGISTER ? UINT64_C(8) : UINT64_C(12))

/* Where a function starts, from the base; 0 if that cannot be read. */
uint32_t function_table_start(struct runtime_process *process, struct function_table table,
                              uint32_t index);
/* The last that starts at or before `pc`, which may also end before it. False if unreadable. */
bool function_table_find(struct runtime_process *process, struct function_table table, uint64_t pc,
                         struct managed_function *found);
/* RULE_NONE if it cannot be told. With `is_call`, `pc` is a return address. */
struct rule managed_function_rule(struct runtime_process *process,
                                  const struct managed_function *function, uint64_t pc,
                                  bool is_call);

/* From a function's unwind information, at `offset` in its code, outside any epilogue. */
struct rule unwind_info_rule_x86_64(struct cursor info, uint64_t offset);
struct rule unwind_info_rule_arm64(struct cursor info, uint64_t offset);
