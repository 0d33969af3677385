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

typedef ARRAY(struct module_symbol_check) symbol_check;

/* In order of address. Stays empty if the mappings cannot be read. */
void symbol_check_gather(pid_t pid, symbol_check *modules);
void symbol_check_release(symbol_check *modules);
