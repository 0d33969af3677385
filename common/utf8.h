/* Characters, and the columns that they take on a terminal. No locale has a say. */
#pragma once

#include "common/base.h"

#define UTF8_INVALID (-1)

/* Returns the size of the character at `bytes`. A byte that starts none is UTF8_INVALID. */
size_t utf8_decode(const void *bytes, size_t size, int32_t *code);

size_t utf8_width(const char *text);
/* How many bytes at the start of `text` fit in `width` columns. */
size_t utf8_head_size(const char *text, size_t width);
/* The longest end of `text` that fits in `width` columns. */
const char *utf8_tail(const char *text, size_t width);
