#include "agent/symbols/process_memory.h"

#include "agent/broker/client.h"
#include "agent/broker/current_input.h"
#include "common/hash.h"

#include <stdio.h>
#include <unistd.h>

int process_memory_open(pid_t tid)
{
    return broker_open(BROKER_CALL(REQUEST_OPEN_MEMORY, &tid));
}

size_t process_memory_read(int memory, pid_t pid, uint64_t address, void *into, size_t size)
{
    uint64_t key = hash_number(pid);
    char name[64];

    if (memory < 0 || address > INT64_MAX - size || input_is_skipped(key))
        return 0;
    snprintf(name, sizeof(name), "the memory of process %d", pid);
    input_begin(key, name);

    ssize_t got = pread(memory, into, size, (off_t)address);

    input_end();
    return MAX(got, 0);
}
