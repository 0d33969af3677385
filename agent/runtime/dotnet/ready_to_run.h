/* Precompiled code, in an assembly that the runtime has mapped. */
#pragma once

#include "agent/runtime/dotnet/code_map.h"

struct ready_to_run {
    uint16_t format;
    struct function_table functions;
    uint32_t first_cold; /* the parts that were split off functions come last */
    uint64_t debug_table;
    uint64_t method_map; /* the runtime's, from each entry point that it has used */
};

bool ready_to_run_open(struct runtime_process *process, uint64_t module, struct range image,
                       struct ready_to_run *opened);
/* Fills in the method, if the kind is CODE_PRECOMPILED. */
enum code_kind ready_to_run_find(struct runtime_process *process, const struct ready_to_run *image,
                                 uint64_t pc, struct code_place *place);
/* The address of such a method's debug information, or 0. */
uint64_t ready_to_run_debug_info(struct runtime_process *process, const struct code_place *place);
/* Whether `map` is a hash table whose keys lie in `image`. */
bool ready_to_run_is_method_map(struct runtime_process *process, uint64_t map, struct range image);
