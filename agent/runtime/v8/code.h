/* From an address in generated code to its Code, and to the functions that run there. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/runtime/v8/function.h"

enum js_code_kind {
    CODE_OTHER,
    CODE_REGEXP,
    CODE_BASELINE,
    CODE_OPTIMIZED,
};

struct js_inlining {
    const struct js_function *function; /* NULL if it could not be read */
    uint64_t call;                      /* a position in its caller */
};

struct js_code {
    enum js_code_kind kind;
    struct range range;
    uint64_t identity; /* the address of its bytecode, or the number of its optimization */
    uint64_t object_hash;
    struct js_lifetime lifetime;
    int64_t checked_at;
    bool is_gone;
    struct cursor positions; /* for baseline code, the length of each bytecode's instructions */

    uint64_t bytecode;                  /* of baseline code */
    const struct js_function *function; /* of optimized code, and these are inlined in it */
    struct js_inlining *inlinings;
    size_t inlining_count;
};

struct js_site {
    struct js_code *code;
    struct rule rule;
    int32_t bytecode_offset; /* in baseline code */
    size_t count;
    uint32_t sources[]; /* in optimized code; innermost first */
};

/* NULL if no Code of V8's is there. The caller must see to it that this one was, at `time`. */
const struct js_site *js_site_at(struct runtime_process *process, uint64_t pc, bool is_call,
                                 int64_t time);
/* Whether the function of optimized code, and each that is inlined in it, has a file. */
bool js_code_is_from_files(const struct js_code *code);
/* For a builtin that was interrupted at `pc`, where its frame may be only partly there. */
struct rule js_rule_in_builtin(struct runtime_process *process, uint64_t pc);
