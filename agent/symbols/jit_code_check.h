/*
 * A JIT that writes its jitdump file through a buffer runs new code long before the file tells of
 * it. But each record holds a copy of its code, so the process's memory shows whether that is still
 * there.
 */
#pragma once

#include "agent/symbols/jit_format.h"
#include "agent/symbols/process_memory.h"
#include "common/map.h"

/* Starts as all zeros. */
struct jit_code_check {
    bool has_tried_memory;
    struct process_memory memory;
    struct map intact; /* the pieces of code that were found as their records have them */
};

void jit_code_check_release(struct jit_code_check *check);
/* From now on, code is compared again. */
void jit_code_check_forget(struct jit_code_check *check);

/* Whether other code is at `address`, which lies `depth` into the function. False if unknown. */
bool jit_code_is_replaced(struct jit_code_check *check, const struct process_view *process,
                          const struct jit_reader *reader, const struct jit_function *function,
                          uint64_t address, uint64_t depth);
