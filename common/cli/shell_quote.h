/* For commands that are shown, to be pasted. */
#pragma once

#include "common/buffer.h"

/* Appends a word so that bash reads it back, and a terminal only shows it. */
void shell_quote(struct buffer *line, const char *word);
