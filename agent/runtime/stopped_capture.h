/* A capture from user space. The thread must stand still meanwhile, or the frames would be torn. */
#pragma once

#include "agent/runtime/capture_abi.h"
#include "common/base.h"

/* Reads all of `size` bytes, or fails. */
typedef bool memory_reader(void *context, uint64_t address, void *into, size_t size);

void stopped_capture_take(const struct capture_settings *settings, uint64_t thread_pointer,
                          memory_reader *read, void *context, struct capture *capture);
/* What a capture would give a code object now. */
uint32_t stopped_capture_cpython_cookie(const struct capture_settings *settings, uint64_t code,
                                        memory_reader *read, void *context);
