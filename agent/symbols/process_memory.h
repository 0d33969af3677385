/* A target's memory, through a descriptor that can only read, and only until the next exec. */
#pragma once

#include "common/base.h"

/* -1 on failure, with the cause in errno. */
int process_memory_open(pid_t tid);
/* Returns how much was read. A page may have to come from a file, so this can hang. */
size_t process_memory_read(int memory, pid_t pid, uint64_t address, void *into, size_t size);
