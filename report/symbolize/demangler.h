/* The parser's side of demangle.h, through libiberty. */
#pragma once

/* Once several names have run out of time, it leaves the rest as they are. */
char *demangler_run(const char *raw_name);
