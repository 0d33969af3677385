/* C++ and Rust symbols as their authors wrote them. */
#pragma once

#include "common/base.h"

/* Starts as all zeros. Once several names have run out of time, it leaves the rest as they are. */
struct demangler {
    unsigned timeouts;
};

/* A string that the caller owns, or NULL if the name is not mangled, or is beyond reason. */
char *demangle(struct demangler *demangler, const char *raw_name);
