/*
 * Tells the recordings that `record` made on this machine from all others. A guest can write
 * anything into a recording, so the mark is beside the contents, in an extended attribute.
 */
#pragma once

#include "common/base.h"

/* Does nothing unless the file has just the `size` that was written, and can take the mark. */
void recording_mark_local(const char *path, uint64_t size);
/* Whether this user or root marked that very file, and it has not been written since. */
bool recording_is_local(const char *path);
