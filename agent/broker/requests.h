/*
 * All that the worker can ask of the broker. Each request is a fixed struct, and then perhaps a
 * path. The broker grants it only for the run's targets; agent/privileged/broker.c has the table.
 */
#pragma once

#include "common/base.h"

#include <linux/perf_event.h>
#include <sys/stat.h>

enum broker_request {
    /* From the supervisor. */
    REQUEST_FIND_FIRST = 1, /* the command's PID or 0; gives PIDs, or a struct error */
    REQUEST_NEW_WORKER,     /* with the broker's end of its channel */
    REQUEST_CHECK_TARGET,   /* a PID */

    /* From a worker that has not read anything of a target's yet. */
    REQUEST_SHARE_MAP,   /* an enum shared_map, with the BPF map */
    REQUEST_ALLOW_EVENT, /* a perf_event_attr that may be opened later, at any rate */
    REQUEST_SEAL,        /* ends that time */

    /* From any worker. */
    REQUEST_FIND,             /* gives the PIDs of all live targets */
    REQUEST_MATCH,            /* a PID; succeeds if the selection names it */
    REQUEST_READ,             /* struct read_request and a path; gives bytes, or a descriptor */
    REQUEST_OPEN_MEMORY,      /* a thread id; gives a descriptor */
    REQUEST_LOOK,             /* struct file_request; gives a struct file_reply without a file */
    REQUEST_OPEN_MAPPED,      /* struct file_request and a path; gives a struct file_reply */
    REQUEST_OPEN_DEBUG_FILE,  /* the same */
    REQUEST_OPEN_PERF_MAP,    /* the same; the broker makes the path itself */
    REQUEST_OPEN_JITDUMP,     /* the same */
    REQUEST_OPEN_ARCHIVE,     /* the same, for a file of any kind that code is mapped from */
    REQUEST_READ_REMOTE,      /* struct span_request, with the file; gives bytes */
    REQUEST_RELEASE_VIEW,     /* its number; has no reply */
    REQUEST_OPEN_EVENT,       /* struct event_request; gives a descriptor */
    REQUEST_UPDATE_MAP,       /* struct map_request, and the value; without one, deletes */
    REQUEST_NAME_KERNEL,      /* addresses; gives for each its depth, name and module */
    REQUEST_TASK_STACK,       /* a thread id; gives a struct task_stack_result */
    REQUEST_NAME_CONTAINER,   /* a PID; gives a struct container */
    REQUEST_NAME_LOCKED_FILE, /* struct descriptor_request; gives a path */
    REQUEST_NAME_DOMAIN,      /* a PID; gives a struct vmm */
    REQUEST_DRAIN_EXITS,      /* gives the keys and values of MAP_EXIT_SUMS, and deletes them */
    REQUEST_EXPLAIN_REFUSAL,  /* struct refusal_request; gives a struct error */
    REQUEST_STALL_STATE,      /* gives an enum stall_state, in one byte */
    BROKER_REQUESTS
};

#define ANCESTOR_REQUEST 200 /* is added to one that goes to the supervisor instead */

enum broker_reply_type {
    REPLY_STALLED = 1, /* the text of a warning; the reply is yet to come */
    REPLY_DONE,        /* plus an errno, after a failure */
};

enum stall_state {
    STALL_NONE,
    STALL_GOES_ON,
    STALL_IS_OVER,
};

struct read_request {
    uint64_t part; /* an enum file_part */
    uint64_t limit;
};

/* A view is the file system as some process sees it. The broker numbers them, from 1. */
struct process_view {
    pid_t pid;       /* 0 once the process is known to have ended */
    pid_t tid;       /* a thread that lived at the last look */
    pid_t inner_pid; /* the PID as the process sees it */
    uint32_t view;   /* 0 if the process was never seen alive */
};

struct file_request {
    struct process_view process;
    uint64_t start, end, device, inode; /* of a mapping */
    int64_t not_before;                 /* for a perf map: in seconds since 1970 */
};

struct file_reply {
    struct process_view process;
    uint32_t is_alive, is_found;
    uint32_t is_remote; /* the descriptor is only a path, to be read through the broker */
    struct stat status;
};

struct span_request {
    uint64_t offset, size;
};

#define PORTABLE_PDB_MAGIC "BSJB" /* what a debug file whose name ends in .pdb must start with */

#define REMOTE_READ_LIMIT (4 * MIB)

struct event_request {
    struct perf_event_attr attr;
    pid_t tid;
    int cpu;
};

enum shared_map {
    MAP_TARGETS,       /* by PID */
    MAP_NAMED_AT_EXEC, /* by PID; only the broker reads it */
    MAP_RUNTIMES,      /* by PID */
    MAP_WAIT_PERIOD,
    MAP_EXIT_SUMS, /* only the broker reads it */
    SHARED_MAPS
};

struct map_request {
    uint32_t map, key;
};

struct descriptor_request {
    pid_t tid;
    int fd;
};

struct refusal_request {
    pid_t pid;
    uint32_t sampler;
    int code;
};
