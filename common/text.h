/* Strings. Those returned without const belong to the caller. */
#pragma once

#include "common/base.h"

char *text_copy(const char *text);
char *text_format(const char *format, ...) PRINTF_LIKE(1, 2);

bool text_equal(const char *one, const char *other);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Whether it fits a shell pattern, or is that very text. */
bool text_matches(const char *pattern, const char *text);
/* What follows the last slash. */
const char *text_basename(const char *path);
/* Cuts white space from the end in place, and returns the first character that is not. */
char *text_trim(char *text);

/*
 * Makes any bytes safe to show: the result is valid UTF-8 on one line, with \xNN in place of
 * control characters, direction overrides and bytes that are not UTF-8. What does not fit in
 * `out` is cut between characters.
 */
void text_escape(char *out, size_t capacity, const void *bytes, size_t size);
char *text_printable(const char *text);

/* Edits that turn one word into the other, ignoring case; for "did you mean". */
size_t text_distance(const char *one, const char *other);
