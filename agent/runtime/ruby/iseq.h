/* An instruction sequence: the bytecode of a method, a block or a file, with its label and lines.
 */
#pragma once

#include "agent/runtime/ruby/objects.h"

struct ruby_iseq {
    const char *label; /* such as "block in total" */
    size_t base_label; /* where "total" starts in that */
    uint32_t file;
    uint32_t start, size; /* of the bytecode, as a capture gives positions */
    struct cursor lines, ranks;
};

/* It lasts as long as the cache. NULL if what is there now is no iseq. */
struct ruby_iseq *ruby_iseq_read(struct runtime_process *process, uint64_t address);
/* 0 if the position is not within it, as a JIT may leave it. */
uint32_t ruby_iseq_line(const struct ruby_iseq *iseq, uint32_t position);
