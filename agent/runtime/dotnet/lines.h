/* The JIT maps machine code to offsets in IL, and a portable PDB maps those to lines. */
#pragma once

#include "agent/runtime/dotnet/code_map.h"
#include "agent/runtime/dotnet/method.h"

struct source_line {
    uint32_t offset;     /* from which it holds */
    uint32_t file, line; /* the first is a text of the sources */
};

struct source_lines {
    const struct source_line *items; /* in order */
    size_t count;
};

/* By offsets in its machine code. They last as long as the cache, and are none without a PDB. */
struct source_lines source_lines_read(struct runtime_process *process,
                                      const struct managed_method *method,
                                      const struct code_place *place);
/* There must be one at least. */
struct source_line source_lines_find(struct source_lines lines, uint32_t offset);
