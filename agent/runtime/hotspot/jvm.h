/* What the parts of the HotSpot reader share: the state of a runtime_process. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/runtime/hotspot/vm_structs.h"

#define CODE_HEAP_LIMIT 8

/* The tables of the cache. */
enum {
    JAVA_METHODS,
    CODE_BLOBS,
    CODE_SITES
};

struct code_heap {
    struct range range;
    uint64_t segment_map;
    unsigned segment_shift;
};

struct jvm {
    struct vm_structs vm;
    unsigned version; /* 8, 11 and so on */
    struct code_heap heaps[CODE_HEAP_LIMIT];
    struct range interpreter;
    uint64_t call_stub_return; /* where Java returns to, in a call from C */

    /* A method's memory is used again only after its class is unloaded, which the JVM counts. */
    uint64_t unloading_counter, loading_counter; /* their addresses; 0 under -XX:-UsePerfData */
    uint64_t unloaded, loaded;
    uint64_t
        epoch; /* grows whenever methods may have gone, and by two if they may have come back */
    int64_t checked_at, unloaded_before;
    int64_t sample_time;
};

static inline struct jvm *jvm_of(struct runtime_process *process)
{
    return process->state;
}
