/* From an address in the code cache to its blob, its frame, and the methods that run there. */
#pragma once

#include "agent/runtime/hotspot/jvm.h"

enum blob_kind {
    BLOB_STUB,
    BLOB_SAFEPOINT, /* a stub whose caller was interrupted */
    BLOB_FRAMELESS, /* a stub that only jumps on */
    BLOB_METHOD,
};

struct pc_description {
    uint32_t offset, scope;
};

struct code_blob {
    enum blob_kind kind;
    uint64_t block, identity;
    struct range code;
    int32_t frame_size;
    uint32_t source; /* of a stub, or of a method where nothing more is known */
    int64_t checked_at, trusted_from;
    bool is_gone;

    /* For a method. */
    uint64_t entry, deopt_handlers[2], scopes, metadata;
    int32_t original_pc; /* where the frame keeps it, when it returns to one of those handlers */
    struct pc_description *pcs;
    size_t pc_count;
};

struct java_site {
    struct code_blob *blob;
    struct rule rule;     /* RULE_NONE if it has no frame size, and its code does not tell */
    bool is_plausible;    /* as a return address, if it is one */
    int64_t trusted_from; /* of its methods */
    size_t count;
    uint32_t sources[]; /* innermost first */
};

/* False until the JVM has made its code heaps. */
bool code_cache_find_heaps(struct runtime_process *process);
bool code_cache_holds(const struct jvm *jvm, uint64_t address);
/* NULL if there is no telling what was at that address at `time`. */
const struct java_site *code_cache_site(struct runtime_process *process, uint64_t pc, bool is_call,
                                        int64_t time);
