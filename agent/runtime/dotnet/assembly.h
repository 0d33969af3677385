/* An assembly that a process has loaded: its metadata, read where that lies, and its PDB. */
#pragma once

#include "agent/runtime/dotnet/metadata.h"

struct assembly_file {
    struct metadata metadata;
    uint32_t name;        /* a text of the sources, such as "System.Linq.dll" */
    uint8_t id[16];       /* tells it from another that comes to lie at its address */
    struct metadata *pdb; /* NULL if it has none that fits */
};

/* Of a Module. It lasts as long as the cache. NULL if it was made at run time, or is unreadable. */
struct assembly_file *assembly_of_module(struct runtime_process *process, uint64_t module);
/* The metadata that the runtime has last saved of one that is made at run time; or 0. */
uint64_t assembly_saved_metadata(struct runtime_process *process, uint64_t module);
bool assembly_is_dynamic(struct runtime_process *process, uint64_t module);
