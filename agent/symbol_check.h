/* How good the names and stacks of a running process will be, judged before any sample. */
#pragma once

#include "common/array.h"

enum symbol_source {
    SYMBOLS_FULL,    /* a symbol table, a debug file, Go's table or a JIT's map */
    SYMBOLS_DYNAMIC, /* a stripped file: only the functions that it exports */
    SYMBOLS_NONE,
};

struct module_symbol_check {
    char *path; /* safe to print */
    bool is_jit;
    enum symbol_source symbols;
    bool has_unwind_table;
};

/* All its texts are safe to print. */
struct runtime_symbol_check {
    char *name, *version, *verdict;
    bool has_names;
    bool generates_code;
};

struct symbol_check {
    ARRAY(struct module_symbol_check) modules; /* in order of address */
    ARRAY(struct runtime_symbol_check) runtimes;
};

/* Stays empty if the mappings cannot be read. `why_no_capture` is as in struct runtime_host. */
void symbol_check_gather(pid_t pid, const char *why_no_capture, struct symbol_check *check);
void symbol_check_release(struct symbol_check *check);
