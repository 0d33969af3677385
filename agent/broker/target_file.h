/* A target's programs, debug files and perf maps, as the broker hands them over. */
#pragma once

#include "agent/broker/requests.h"
#include "common/memory.h"

/* A local one can be declared AUTO(target_file). */
struct target_file {
    int fd;         /* -1 if nothing was found, or if it is not of the kind that was asked for */
    bool is_found;  /* and so `status` is known */
    bool is_remote; /* on a file system that may stop answering, so the broker does the reading */
    struct stat status;
};

void target_file_auto(struct target_file *file);
/* As pread(). The error ETIMEDOUT may pass. */
ssize_t target_file_read(const struct target_file *file, void *into, size_t size, uint64_t offset);

/*
 * Sends one of the requests for a file, and brings `process` up to date: a process can change its
 * root and its owner at any time. `path` may be NULL.
 */
struct target_file target_file_open(enum broker_request kind, struct process_view *process,
                                    struct file_request request, const char *path);
/* Only the latter. False if the process has gone. */
bool process_view_update(struct process_view *process);

/* The broker keeps a view, and the mounts in it, while there is a reference. These take 0. */
uint32_t view_retain(uint32_t view);
void view_release(uint32_t view);
/* For the process `pid`, with a new reference. Until its first update it sees what `like` does. */
struct process_view process_view_like(const struct process_view *like, pid_t pid);
