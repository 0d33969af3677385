/* C++ and Rust symbols as their authors wrote them. */
#pragma once

#include <stdbool.h>

bool is_mangled(const char *raw_name);
/* A string that the caller owns, or NULL if the name is not mangled, or is beyond reason. */
char *demangle(const char *raw_name);
/* For SYMBOL or SYMBOL+0xOFFSET. It is never NULL. */
char *demangle_variable(const char *place);
