/* What a name in a perf map says of its frame. Each runtime has a form of its own. */
#pragma once

#include "proto/dictionary_writer.h"

/* Sets the kind and the source file of a named frame. The file is kept in `space`. */
void jit_name_describe(struct frame_description *frame, struct buffer *space);
