/*
 * The file system as one process sees it: from its root, with its owner's rights.
 *
 * The agent may be root, and the paths come from the target. So they are walked one name at a
 * time, links are followed only inside that root, and nothing is opened before it is known to be
 * a regular file. The owner's rights are judged here, since the service has no CAP_SETUID to take
 * the owner's identity with. A file system that does not answer gives nothing.
 */
#pragma once

#include "agent/privileged/found_file.h"

#include <sys/queue.h>

struct target_fs;

/* The views in use, so that processes that see the same share one. It starts as all zeros. */
struct target_fs_table {
    LIST_HEAD(, target_fs) all;
    size_t count;
    uint32_t last_number;
};

/* A new reference, or NULL if the thread has gone. `inner_pid` is its PID as it sees it. */
struct target_fs *target_fs_of(struct target_fs_table *views, pid_t tid, pid_t *inner_pid);
/* A new reference to our own root, with the rights that everyone has. */
struct target_fs *target_fs_of_anyone(struct target_fs_table *views);
/* These two take NULL. */
struct target_fs *target_fs_retain(struct target_fs *view);
void target_fs_release(struct target_fs *view);

/* Never 0, and never given to another. */
uint32_t target_fs_number(const struct target_fs *view);
uid_t target_fs_owner(const struct target_fs *view);

struct found_file target_fs_find(const struct target_fs *view, const char *path);
/* The same from the root of its mount namespace. It finds nothing unless that is another. */
struct found_file target_fs_find_outside(const struct target_fs *view, const char *path);
