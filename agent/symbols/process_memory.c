#include "agent/symbols/process_memory.h"

#include "agent/broker/client.h"
#include "agent/broker/current_input.h"
#include "common/hash.h"

#include <stdio.h>
#include <unistd.h>

bool process_memory_open(struct process_memory *memory, pid_t pid, pid_t tid)
{
    memory->key = hash_number(pid);
    snprintf(memory->name, sizeof(memory->name), "the memory of process %d", pid);
    memory->fd = broker_open(BROKER_CALL(REQUEST_OPEN_MEMORY, &tid));
    return memory->fd >= 0;
}

size_t process_memory_read(const struct process_memory *memory, uint64_t address, void *into,
                           size_t size)
{
    if (memory->fd < 0 || address > INT64_MAX - size || input_is_skipped(memory->key))
        return 0;
    input_begin(memory->key, memory->name);

    ssize_t got = pread(memory->fd, into, size, (off_t)address);

    input_end();
    return MAX(got, 0);
}
