/* The frame that the kernel builds for a signal handler. Not every libc has tables for it. */
#pragma once

#include "agent/elf/elf_file.h"
#include "agent/unwind/frame_state.h"

/* Whether `address` is in the code that handlers return to, or is the byte before or after it. */
bool signal_frame_is_at(struct elf_file *file, uint64_t address);
/* The registers of the code that was interrupted. */
bool signal_frame_read(struct frame_state *state, struct registers *interrupted);
