/* A capture from user space. The thread must stand still meanwhile, or the frames would be torn. */
#pragma once

#include "agent/runtime/capture_abi.h"
#include "agent/unwind/registers.h"

/* Reads all of `size` bytes, or fails. */
typedef bool memory_reader(void *context, uint64_t address, void *into, size_t size);

struct stopped_thread {
    uint64_t thread_pointer;
    const struct registers *registers; /* or NULL */
};

void stopped_capture_take(const struct capture_settings *settings, struct stopped_thread thread,
                          memory_reader *read, void *context, struct capture *capture);
/* What a capture would give that object now. */
uint64_t stopped_capture_cookie(const struct capture_settings *settings, uint64_t object,
                                memory_reader *read, void *context);
