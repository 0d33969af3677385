/* How good the names and stacks of a running process will be, judged before any sample. */
#pragma once

#include "common/array.h"

enum naming {
    NAMING_FULL,     /* a symbol table, a debug file, Go's table or a JIT's map */
    NAMING_EXPORTED, /* a stripped file: only the functions that it exports */
    NAMING_NONE,
};

struct module_outlook {
    char *path; /* safe to print */
    bool is_jit;
    enum naming naming;
    bool has_unwind_table;
};

typedef ARRAY(struct module_outlook) outlook;

/* In order of address. Stays empty if the mappings cannot be read. */
void outlook_gather(pid_t pid, outlook *modules);
void outlook_release(outlook *modules);
