/* A range of a process's memory, as /proc/PID/maps and the kernel's MMAP2 records give it. */
#pragma once

#include "agent/broker/requests.h"

#define MAPPING_DELETED " (deleted)" /* what the kernel appends to a path */
#define MAPPING_ANY_RIGHT ' '

struct mapping {
    uint64_t start, end, offset;
    dev_t device;
    uint64_t inode; /* 0 for anonymous memory, and where the kernel is too old to say */
    const char *path;
    int64_t time; /* when it was made; 0 if that was a while ago */
};

static inline struct file_request mapping_request(const struct mapping *mapping)
{
    return (struct file_request){.start = mapping->start,
                                 .end = mapping->end,
                                 .device = mapping->device,
                                 .inode = mapping->inode};
}

/*
 * Visits each mapping that has `right`, such as 'r' or 'x', until `visit` returns false.
 * On failure the cause is in errno.
 */
bool mapping_list(pid_t tid, char right,
                  bool (*visit)(void *context, const struct mapping *mapping), void *context);
