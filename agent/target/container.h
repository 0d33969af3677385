/*
 * Which container and pod a process is in. Its cgroup has their ids, and the files of the
 * container runtimes have the names. No runtime is asked.
 */
#pragma once

#include "common/base.h"

#define CONTAINER_ID_LENGTH 64
#define SHORT_ID_LENGTH 12

/* What is not known is empty. */
struct container {
    char id[CONTAINER_ID_LENGTH + 1], pod_uid[40];
    int64_t owner; /* the user under whose systemd it runs, or -1 */
    char name[256];
    char pod[320]; /* NAMESPACE/NAME */
};

/* Fills the first three from a cgroup's path. False if that is of no container and no pod. */
bool container_parse(const char *cgroup, struct container *container);
/*
 * The same, with the names. One that is not found is its id's start, or the pod's UID, until a
 * later call finds it. For one thread of a process.
 */
bool container_of(pid_t pid, const char *cgroup, struct container *container);
