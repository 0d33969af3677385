/*
 * The one reader for text that people edit or save. It is UTF-8. Lines may end in LF, CRLF or CR,
 * and come out ending in LF; byte order marks (U+FEFF) are left out, wherever they are.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* The caller owns the result. The file may be a pipe, as from a program that keeps secrets. */
char *text_file_read(const char *path, size_t limit, struct error *error);
/* Likewise for the bytes of `path`, if they are at hand. */
char *text_file_decode(const char *path, const void *bytes, size_t size, struct error *error);

/* Cuts white space, and then one pair of quotes, from both ends. Returns a part of `text`. */
char *text_unquote(char *text);
