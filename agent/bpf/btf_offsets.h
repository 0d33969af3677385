/* Finds, in the kernel's description of its own types (BTF), where a tick's due time is kept. */
#pragma once

#include "common/base.h"

/* The offset of hw.hrtimer._softexpires in struct perf_event; 0 if there is no telling. */
uint32_t btf_offsets_due_offset(void);
