/* From an address to the method whose code is there now, by the runtime's own maps. */
#pragma once

#include "agent/runtime/dotnet/unwind_info.h"

enum code_kind {
    CODE_UNREADABLE,
    CODE_UNLISTED, /* another's, or freed, or a copy of the write barrier */
    CODE_STUB,     /* it only jumps on */
    CODE_COMPILED,
    CODE_PRECOMPILED,
};

struct code_place {
    enum code_kind kind;
    bool may_be_freed;
    uint64_t start;

    /* For a method. */
    uint64_t method; /* its MethodDesc */
    struct managed_function function;
    uint64_t debug_info; /* its own; or if it is precompiled, the table of all */
    uint32_t index;      /* in that table */
    uint16_t format;     /* the major version of its ReadyToRun image */
};

struct code_place code_map_find(struct runtime_process *process, uint64_t pc);
