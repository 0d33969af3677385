/* Which threads of this machine ran or waited since the last look, and where. From /proc. */
#pragma once

#include "common/array.h"
#include "common/map.h"

#include <libvirt/libvirt.h>

struct host_process {
    pid_t pid;
    char name[16];
    /* Of a QEMU: its vCPU threads, and the domain that its command line names. */
    pid_list vcpus;
    char uuid[VIR_UUID_STRING_BUFLEN];
    pid_t employer;     /* of a kernel thread vhost-PID; or 0 */
    const char *domain; /* for the caller to set; NULL after each look */

    /* Private. */
    uint64_t start;
    int64_t cpu_time;
    struct map threads;
};

/* One thread's time on one CPU. */
struct slice {
    const struct host_process *process;
    uint32_t cpu;
    bool is_vcpu;
    uint64_t run, delay;
};

typedef ARRAY(struct slice) slice_list;

/* Starts as all zeros. */
struct host_threads {
    struct map processes; /* by PID */
    slice_list slices;    /* in order of CPU; none after the first look */
    uint64_t polls;
};

void host_threads_poll(struct host_threads *activity);
void host_threads_release(struct host_threads *activity);

/* Once the QEMUs have theirs, gives each vhost worker the domain that it works for. */
void host_threads_name_workers(struct host_threads *activity);
/* The QEMU that runs a domain, or NULL if none can be seen. */
struct host_process *host_threads_find_domain(const struct host_threads *activity,
                                              const char *uuid);
