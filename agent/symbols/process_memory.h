/* A target's memory, through a descriptor that can only read, and only until the next exec. */
#pragma once

#include "common/base.h"

struct process_memory {
    int fd;
    uint64_t key; /* these two are for input_begin() */
    char name[40];
};

/* `tid` is a thread that lives. On failure `fd` is -1, and the cause is in errno. */
bool process_memory_open(struct process_memory *memory, pid_t pid, pid_t tid);
/* Returns how much was read. A page may have to come from a file, so this can hang. */
size_t process_memory_read(const struct process_memory *memory, uint64_t address, void *into,
                           size_t size);
