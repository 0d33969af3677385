#include "agent/runtime/stopped_capture.h"

#if defined(__x86_64__)
#define OPCODE_REGISTER PERF_REG_X86_R15
#else
#define OPCODE_REGISTER PERF_REG_ARM64_X28
#endif

static __thread struct {
    memory_reader *read;
    void *context;
} target;

static bool capture_read(void *into, size_t size, uint64_t address)
{
    return target.read(target.context, address, into, size);
}

#include "agent/runtime/capture/dispatch.h"

void stopped_capture_take(const struct capture_settings *settings, struct stopped_thread thread,
                          memory_reader *read, void *context, struct capture *capture)
{
    struct capture_state state = {.settings = *settings, .thread_pointer = thread.thread_pointer};

    if (thread.registers)
        state.opcode_register = thread.registers->values[OPCODE_REGISTER];
    target.read = read;
    target.context = context;
    capture->flags = capture->count = 0;
    for (int step = 0; step < CAPTURE_STEP_LIMIT && capture_step(&state, capture); step++)
        continue;
}

uint64_t stopped_capture_cookie(const struct capture_settings *settings, uint64_t object,
                                memory_reader *read, void *context)
{
    target.read = read;
    target.context = context;
    return capture_cookie(&(struct capture_state){.settings = *settings}, object);
}
