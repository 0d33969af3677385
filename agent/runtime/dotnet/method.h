/* From the runtime's record of a method, its MethodDesc, to a name. */
#pragma once

#include "agent/runtime/dotnet/assembly.h"

struct managed_method {
    uint32_t name;                  /* a text of the sources; 0 if it cannot be read */
    bool is_stub;                   /* the runtime has made it for itself, as to call C */
    struct assembly_file *assembly; /* NULL for one that was made at run time */
    uint32_t row;
};

struct managed_method managed_method_at(struct runtime_process *process, uint64_t address);
