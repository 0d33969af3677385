#include "agent/runtime/stopped_capture.h"

static __thread struct {
    memory_reader *read;
    void *context;
} target;

static bool capture_read(void *into, size_t size, uint64_t address)
{
    return target.read(target.context, address, into, size);
}

#include "agent/runtime/capture.h"

void stopped_capture_take(const struct capture_settings *settings, uint64_t thread_pointer,
                          memory_reader *read, void *context, struct capture *capture)
{
    struct capture_state state = {.settings = *settings, .thread_pointer = thread_pointer};

    target.read = read;
    target.context = context;
    capture->flags = capture->count = 0;
    for (int step = 0; step < CAPTURE_STEP_LIMIT && capture_step(&state, capture); step++)
        continue;
}

uint32_t stopped_capture_cpython_cookie(const struct capture_settings *settings, uint64_t code,
                                        memory_reader *read, void *context)
{
    target.read = read;
    target.context = context;
    return cpython_cookie(&(struct capture_state){.settings = *settings}, code);
}
