#include "probe/refusal.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <string.h>

/* How to let each sampler's system call through a container's filter. */
static const struct {
    const char *perf, *ptrace;
    const char *paranoid_perf; /* where CAP_PERFMON is not enough, if that takes another */
} container_remedies[] = {
    [CONTAINER_DOCKER] = {"start the container with: docker run --cap-add PERFMON",
                          "start the container with: docker run --cap-add SYS_PTRACE",
                          "start the container with: docker run --cap-add SYS_ADMIN"},
    [CONTAINER_PODMAN] = {"start the container with: podman run --cap-add PERFMON,SYS_ADMIN",
                          "start the container with: podman run --cap-add SYS_PTRACE", NULL},
    [CONTAINER_KUBERNETES] =
        {"give the container: securityContext: {capabilities: {add: [PERFMON]}}",
         "give the container: securityContext: {capabilities: {add: [SYS_PTRACE]}}",
         "give the container: securityContext: {capabilities: {add: [SYS_ADMIN]}}"},
    [CONTAINER_LXC] = {"allow perf_event_open in the file that lxc.seccomp.profile names",
                       "allow ptrace in the file that lxc.seccomp.profile names", NULL},
    [CONTAINER_OTHER] = {"give the container CAP_PERFMON, and let it call perf_event_open",
                         "give the container CAP_SYS_PTRACE, and let it call ptrace",
                         "give the container CAP_SYS_ADMIN, and let it call perf_event_open"},
};

const char *errno_name(int code)
{
    const char *name = strerrorname_np(code);

    return name ? name : "an unknown error";
}

static const char *system_call_of(enum sampler_kind sampler)
{
    return sampler == SAMPLER_PTRACE ? "ptrace" : "perf_event_open";
}

static const char *container_remedy(const struct probe_result *result, enum sampler_kind sampler)
{
    enum container_kind container = result->platform.container;

    if (sampler == SAMPLER_PTRACE)
        return container_remedies[container].ptrace;
    if (container_remedies[container].paranoid_perf &&
        facts_number(&result->facts, FILE_PARANOID) >= 3)
        return container_remedies[container].paranoid_perf;
    return container_remedies[container].perf;
}

/* Each blame_ function returns whether it found the cause, and then has filled the error. */

static bool blame_descriptors(const struct access *access, int code, struct error *error)
{
    if (code == ENFILE) {
        error_set(error, "the machine has as many open files as fs.file-max allows");
        error_remedy(error, "raise it: sudo sysctl fs.file-max=10000000");
    } else if (code == EMFILE) {
        error_set(error, "the limit of %" PRIu64 " open files (RLIMIT_NOFILE) is used up",
                  access->descriptor_limit);
        if (access->descriptor_limit < access->descriptor_hard_limit)
            error_remedy(error, "raise it: ulimit -n %" PRIu64, access->descriptor_hard_limit);
        else
            error_remedy(error, "raise it for this shell: sudo prlimit --pid $$ --nofile=%" PRIu64,
                         MAX(2 * access->descriptor_limit, 65536));
    }
    return code == ENFILE || code == EMFILE;
}

static bool blame_kernel(const struct probe_result *result, enum sampler_kind sampler, int code,
                         struct error *error)
{
    enum kernel kernel = result->platform.kernel;

    if (kernel == KERNEL_GVISOR) {
        error_set(error, "gVisor does not offer %s", system_call_of(sampler));
        error_remedy(error, "run the container without gVisor: docker run --runtime runc");
    } else if (kernel == KERNEL_WSL1) {
        error_set(error, "WSL1 does not offer %s", system_call_of(sampler));
        error_remedy(error, "convert it, in Windows: wsl --set-version DISTRIBUTION 2");
    } else if (code == ENOSYS && sampler != SAMPLER_PTRACE && !result->facts.files[FILE_PARANOID]) {
        error_set(error, "this kernel was built without perf events");
        error_remedy(error, "boot a kernel that has CONFIG_PERF_EVENTS=y");
    } else {
        return false;
    }
    return true;
}

static bool blame_seccomp(const struct probe_result *result, enum sampler_kind sampler,
                          struct error *error)
{
    const struct access *access = &result->access;
    const char *call = system_call_of(sampler), *remedy = container_remedy(result, sampler);

    if ((sampler == SAMPLER_PTRACE ? access->ptrace_seccomp : access->perf_seccomp) ==
        SECCOMP_ALLOWS)
        return false;
    error_set(error, "a seccomp filter refuses %s", call);
    if (remedy)
        error_remedy(error, "%s", remedy);
    else
        error_remedy(error,
                     "allow the call where the filter is set\n"
                     "in a systemd unit: SystemCallFilter=%s\n"
                     "for a container: docker run --cap-add %s",
                     call, sampler == SAMPLER_PTRACE ? "SYS_PTRACE" : "PERFMON");
    return true;
}

/* Debian's 3 and Ubuntu's 4 shut out all but CAP_SYS_ADMIN. Other kernels take them for 2. */
static bool blame_paranoia(const struct probe_result *result, struct error *error)
{
    int64_t level = facts_number(&result->facts, FILE_PARANOID);
    const struct access *access = &result->access;

    if (level < 3 || access_has(access, CAP_SYS_ADMIN))
        return false;

    bool is_privileged = access_has(access, CAP_PERFMON) || access->user.uid == 0;

    error_set(error,
              "kernel.perf_event_paranoid is %" PRId64 ", which keeps perf_event_open from %s",
              level, is_privileged ? "all who lack CAP_SYS_ADMIN" : "ordinary users");
    error_remedy(error, "%s: sudo sysctl kernel.perf_event_paranoid=2",
                 result->platform.container
                     ? "on the container's host, let users profile their own programs"
                     : "run as root, or let users profile their own programs");
    return true;
}

/* Scope 1 lets a process trace its descendants, so it is no obstacle for the caller's own child. */
static bool blame_yama(const struct probe_result *result, bool is_child, struct error *error)
{
    int64_t scope = facts_number(&result->facts, FILE_PTRACE_SCOPE);

    if (scope >= 3) {
        error_set(error, "kernel.yama.ptrace_scope is 3, which forbids ptrace to everyone");
        error_remedy(error, "only a reboot lowers it: first take the setting out of /etc/sysctl.d");
        return true;
    }
    if (scope < (is_child ? 2 : 1) || has_bit(result->access.capabilities, CAP_SYS_PTRACE))
        return false;
    error_set(error, "kernel.yama.ptrace_scope is %" PRId64 ", which %s", scope,
              scope == 1 ? "allows ptrace only on a program that virtprof starts"
                         : "keeps ptrace from all who lack CAP_SYS_PTRACE");
    error_remedy(error, "run as root, or lift the rule: sudo sysctl kernel.yama.ptrace_scope=0");
    if (scope == 1)
        error_remedy(error,
                     "start it under the profiler: %s record --sampler ptrace -- COMMAND\n"
                     "or run as root, or lift the rule: sudo sysctl kernel.yama.ptrace_scope=0",
                     program_invocation_short_name);
    return true;
}

static bool blame_state(const struct target_credentials *subject, enum sampler_kind sampler,
                        struct error *error)
{
    if (subject->is_zombie) {
        error_set(error, "it has exited");
    } else if (sampler == SAMPLER_PTRACE && subject->is_kernel_thread) {
        error_set(error, "it is a kernel thread, which ptrace cannot stop");
    } else if (sampler == SAMPLER_PTRACE && subject->tracer) {
        error_set(error, "%d (%s) is tracing it, and a process can have only one tracer",
                  subject->tracer, subject->tracer_name);
        error_remedy(error, "detach %s first", subject->tracer_name);
    } else {
        return false;
    }
    return true;
}

static void advise_privilege(const struct probe_result *result,
                             const struct target_credentials *subject, struct error *error)
{
    const char *remedy = container_remedy(result, SAMPLER_PTRACE);

    if (result->access.user.uid != 0)
        error_remedy(error, "run as root: sudo %s record -p %d", program_invocation_short_name,
                     subject->pid);
    else
        error_remedy(error, "%s", remedy ? remedy : "run with the capability CAP_SYS_PTRACE");
}

/* The checks of ptrace_may_access(), which guards perf and /proc/PID/maps as well. */
static bool blame_owner(const struct probe_result *result, const struct target_credentials *subject,
                        struct error *error)
{
    const struct access *access = &result->access;
    const struct user_account *owner = &subject->owner;
    bool is_plain = subject->is_dumpable && !subject->has_mixed_ids && !subject->capabilities;

    if (access_has(access, CAP_SYS_PTRACE))
        return false;
    if (owner->uid != access->user.uid)
        error_set(error, "it belongs to user %s, and you are %s%s", owner->name, access->user.name,
                  access->user.uid == 0 ? " without CAP_SYS_PTRACE" : "");
    else if (subject->has_mixed_ids)
        error_set(error, "it runs set-user-ID or set-group-ID");
    else if (subject->gid != access->gid)
        error_set(error, "it runs in group %u, and you in group %u", subject->gid, access->gid);
    else if (subject->capabilities & ~access->capabilities)
        error_set(error, "it has capabilities that you lack");
    else if (!subject->is_dumpable)
        error_set(error, "it is not dumpable: it changed its user, or asked not to be inspected");
    else
        return false;

    if (owner->uid != access->user.uid && owner->uid != 0 && access->user.uid != 0 && is_plain)
        error_remedy(error, "run as root, or as %s: sudo -u %s%s %s record -p %d", owner->name,
                     isdigit((unsigned char)*owner->name) ? "\\#" : "", owner->name,
                     program_invocation_short_name, subject->pid);
    else
        advise_privilege(result, subject, error);
    return true;
}

static void blame_the_rest(enum sampler_kind sampler, int code, struct error *error)
{
    error_system(error, code, "%s gave %s", system_call_of(sampler), errno_name(code));
    if (is_denial(code))
        error_remedy(error, "a security module such as SELinux or AppArmor may forbid it; "
                            "look for a denial: sudo dmesg | grep -i denied");
    else if (code == EBUSY)
        error_remedy(error, "another profiler holds the PMU: end it, or use --sampler timer");
}

/* What stands in the way whatever the target. */
static bool blame_machine(const struct probe_result *result, enum sampler_kind sampler, int code,
                          struct error *error)
{
    return blame_descriptors(&result->access, code, error) ||
           blame_kernel(result, sampler, code, error) || blame_seccomp(result, sampler, error);
}

bool refusal_of_sampler(const struct probe_result *result, enum sampler_kind sampler, int code,
                        struct error *error)
{
    bool is_known =
        blame_machine(result, sampler, code, error) ||
        (is_denial(code) && (sampler == SAMPLER_PTRACE ? blame_yama(result, true, error)
                                                       : blame_paranoia(result, error)));

    if (!is_known)
        blame_the_rest(sampler, code, error);
    error->code = code;
    return false;
}

bool refusal_of_ring(const struct probe_result *result, int code, struct error *error)
{
    if (code != EPERM)
        return error_system(error, code, "the kernel gave perf no ring buffer");
    error_set(error,
              "the locked memory for perf's buffers is used up (kernel.perf_event_mlock_kb is "
              "%" PRId64 ", RLIMIT_MEMLOCK %" PRIu64 " KiB)",
              MAX(facts_number(&result->facts, FILE_MLOCK_KB), 0), result->access.lock_limit / KIB);
    error->code = code;
    return error_remedy(error, "end your other profilers, or allow more: "
                               "sudo sysctl kernel.perf_event_mlock_kb=8192");
}

static bool blame_rules(const struct probe_result *result, const struct target_credentials *subject,
                        enum sampler_kind sampler, struct error *error)
{
    /* The owner comes first: no sysctl opens another user's process. */
    return blame_owner(result, subject, error) ||
           (sampler == SAMPLER_PTRACE ? blame_yama(result, false, error)
                                      : blame_paranoia(result, error));
}

bool refusal_of_process(const struct probe_result *result, const struct target_credentials *subject,
                        enum sampler_kind sampler, int code, struct error *error)
{
    if (!subject->exists && (code == ESRCH || code == ENOENT))
        error_set(error, "there is no such process");
    else if (!blame_state(subject, sampler, error) &&
             !blame_machine(result, sampler, code, error) &&
             !(is_denial(code) && subject->exists && blame_rules(result, subject, sampler, error)))
        refusal_of_sampler(result, sampler, code, error);
    error->code = code;
    if (!*subject->name)
        return error_prefix(error, "cannot profile %d", subject->pid);
    return error_prefix(error, "cannot profile %d (%s)", subject->pid, subject->name);
}
