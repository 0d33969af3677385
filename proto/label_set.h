/* A process's labels or a sample's attributes, as one text with a line of KEY=VALUE for each. */
#pragma once

#include "common/buffer.h"

/* A line feed in the value becomes a space. */
void label_set_add(struct buffer *set, const char *key, const char *value);
/* NULL if the set has no such key. The caller frees it. */
char *label_set_find(const char *set, const char *key);
