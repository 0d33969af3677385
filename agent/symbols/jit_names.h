/* What a JIT's name for a function says of its frame. Each runtime has a form of its own. */
#pragma once

#include "proto/dictionary_writer.h"

/* Sets the kind and the source file of a named frame. The file is kept in `space`. */
void jit_name_describe(struct frame_description *frame, struct buffer *space);
/* Shortens a name, or the path of a script, to what may leave the machine. */
void jit_name_cut_program_data(char *name);
