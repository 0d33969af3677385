/* What is known of each address that has run, and from when it can be trusted. */
#pragma once

#include "agent/runtime/dotnet/code_map.h"

struct managed_site {
    enum code_kind kind;
    uint32_t source;  /* NO_SOURCE if there is no telling what was there at the time */
    struct rule rule; /* for a method */
};

struct managed_site managed_site_at(struct runtime_process *process, uint64_t pc, bool is_call,
                                    int64_t time);
/* Notes whether there has been a collection. It should follow soon after each sample. */
void clr_check_collections(struct runtime_process *process);
