/* What the agent needs from the probe: where it is, and which samplers work there. */
#pragma once

#include "common/error.h"

/* From the best down. */
enum sampler_kind {
    SAMPLER_HARDWARE,
    SAMPLER_TIMER,
    SAMPLER_PTRACE,
    SAMPLER_NONE
};

const char *sampler_name(enum sampler_kind kind);
/* SAMPLER_NONE for a name that is none of the three. */
enum sampler_kind sampler_named(const char *name);

/*
 * To the kernel a ptrace stop is a pending signal, which ends a transfer early, and a running
 * thread may enter one between any check and the stop. So only the user chooses that sampler.
 */
#if defined(__x86_64__)
#define PTRACE_INTERRUPTIONS ""
#else
#define PTRACE_INTERRUPTIONS ", or a wait fail with EINTR"
#endif
#define PTRACE_CAVEAT                                                                       \
    "ptrace stops running threads, which can change what a program does: a large write or " \
    "read may come back short" PTRACE_INTERRUPTIONS                                         \
    ", and a program that does not retry loses data"

struct sampler_verdict {
    bool works;
    struct error blocker; /* if it does not: why, and the remedy */
};

struct assessment {
    char platform[192];     /* "Nitro guest (c5.large), Intel, 2 vCPUs, Linux 6.1" */
    const char *hypervisor; /* as in `probe --json` */
    char instance_type[64]; /* empty if unknown */
    bool is_guest;
    bool has_steal_clock; /* the steal column of /proc/stat means something */

    enum sampler_kind sampler; /* the one that auto takes: never ptrace */
    char reason[320];          /* reads on from "timer, because " */
    struct sampler_verdict samplers[SAMPLER_NONE];

    /* Measured by the trial, if hardware works. */
    uint64_t cycles_per_second;
    int64_t hardware_sample_cost; /* to the interrupted thread */
};

/* Gathers the facts and runs the trials that the choice needs, on the calling thread. */
void assess_machine(struct assessment *assessment);

/* About how long a sample of the timer stops a thread, by a trial on the calling one; or 0. */
int64_t timer_sample_cost(void);

/*
 * Words the kernel's refusal, with the errno `code`, to let a sampler attach to a process: names
 * the process, its owner, the cause and the remedy. Returns false.
 */
bool explain_refusal(pid_t pid, enum sampler_kind sampler, int code, struct error *error);
