/*
 * A mangled name that is cut short cannot be demangled, and C++ templates make some that are longer
 * than a text may be. Those repeat themselves, so they travel compressed: as much of the name's
 * start as fits, a tilde, and the whole name in zstd and base64. That fills a text exactly.
 */
#pragma once

#include "common/base.h"

#define LONG_NAME_LIMIT (64 * KIB)

/* These give a string that the caller owns, or NULL if the name is to stay as it is. */
char *long_name_pack(const char *name);
char *long_name_unpack(const char *text);
