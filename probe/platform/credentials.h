/* Who the caller is, and who a process belongs to. */
#pragma once

#include "common/base.h"

/* What a seccomp filter does with a system call. */
enum seccomp_verdict {
    SECCOMP_ALLOWS,
    SECCOMP_DENIES,
    SECCOMP_KILLS, /* ends the caller, as systemd's filters do by default */
};

struct user_account {
    uid_t uid;
    char name[40]; /* the number, if /etc/passwd has no name for it */
};

struct access {
    struct user_account user;
    gid_t gid;
    uint64_t capabilities;  /* effective: a bit for each CAP_ */
    bool in_user_namespace; /* where they count for nothing with perf */
    bool has_seccomp;
    enum seccomp_verdict perf_seccomp, ptrace_seccomp, bpf_seccomp;
    uint64_t lock_limit; /* RLIMIT_MEMLOCK; UINT64_MAX for none */
    uint64_t descriptor_limit, descriptor_hard_limit;
};

/* Those that bear on profiling. */
extern const struct capability {
    const char *name;
    unsigned number;
} access_capabilities[6];

struct user_account access_identify(uid_t uid);
/* The same, with answers kept for a minute. For one thread of a process. */
struct user_account access_identify_often(uid_t uid);
/* NULL if /etc/passwd does not have the user. The caller frees it. */
char *access_home_of(uid_t uid);
void access_gather(struct access *access);
/* Whether a capability holds for the whole machine. */
bool access_has(const struct access *access, unsigned capability);

struct target_credentials {
    pid_t pid;
    bool exists;
    char name[64]; /* safe to print */
    struct user_account owner;
    bool has_mixed_ids; /* real, effective and saved differ, as after set-user-ID */
    gid_t gid;
    bool is_zombie, is_kernel_thread, is_dumpable;
    uint64_t capabilities; /* permitted */
    pid_t tracer;
    char tracer_name[64];
};

void target_credentials_gather(pid_t pid, struct target_credentials *subject);
