#include "common/process/sandbox.h"

#include "common/log.h"
#include "common/process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/capability.h>
#include <linux/perf_event.h>

/* No account has it. A target that runs as nobody could signal another process of nobody's. */
#define UNUSED_ID 0x7ffffffe

struct allowed_call {
    int call;
    unsigned right;             /* that it comes with, or 0 */
    struct scmp_arg_cmp filter; /* zeros for any arguments */
};

/* Arguments of type int have nothing certain in their upper half. */
#define ARGUMENT_IS(place, value)                                \
    {                                                            \
        place, SCMP_CMP_MASKED_EQ, UINT32_MAX, (uint32_t)(value) \
    }
#define ARGUMENT_HAS(place, mask, bits)       \
    {                                         \
        place, SCMP_CMP_MASKED_EQ, mask, bits \
    }

static bool has_capability(unsigned capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, sets);
    return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

/* Root owns the system's files, also without capabilities. The parent must still be able to kill.
 */
static void leave_root(void)
{
    if (geteuid() != 0 || !has_capability(CAP_KILL))
        return;
    if (setgroups(0, NULL) != 0 || setresgid(UNUSED_ID, UNUSED_ID, UNUSED_ID) != 0 ||
        setresuid(UNUSED_ID, UNUSED_ID, UNUSED_ID) != 0)
        log_debug("the sandbox keeps its user");
}

static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capset, &header, none) != 0)
        log_warning("cannot drop capabilities before parsing: %m");
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

static int add_rules(scmp_filter_ctx filter, unsigned rights)
{
    const pid_t self = getpid();
    const struct allowed_call rules[] = {
        {.call = SCMP_SYS(read)},
        {.call = SCMP_SYS(pread64)},
        {.call = SCMP_SYS(write)},
        {.call = SCMP_SYS(close)},
        {.call = SCMP_SYS(pipe2)},
        {.call = SCMP_SYS(poll)},
        {.call = SCMP_SYS(ppoll)},
        {.call = SCMP_SYS(sendmsg)},
        {.call = SCMP_SYS(recvmsg)},
        {SCMP_SYS(fcntl), 0, ARGUMENT_IS(1, F_DUPFD_CLOEXEC)},

        {.call = SCMP_SYS(brk)},
        {SCMP_SYS(mmap), 0, ARGUMENT_HAS(2, PROT_EXEC, 0)},
        {SCMP_SYS(mprotect), 0, ARGUMENT_HAS(2, PROT_EXEC, 0)},
        {.call = SCMP_SYS(mremap)},
        {.call = SCMP_SYS(munmap)},
        {.call = SCMP_SYS(madvise)},
        {SCMP_SYS(process_vm_readv), 0, ARGUMENT_IS(0, self)},

        {.call = SCMP_SYS(clock_gettime)},
        {.call = SCMP_SYS(futex)},
        {.call = SCMP_SYS(getpid)},
        {.call = SCMP_SYS(gettid)},
        {.call = SCMP_SYS(sched_getscheduler)},
        {.call = SCMP_SYS(rt_sigprocmask)},
        {.call = SCMP_SYS(rt_sigaction)},
        {.call = SCMP_SYS(rt_sigpending)},
        {.call = SCMP_SYS(restart_syscall)},
        {SCMP_SYS(tgkill), 0, ARGUMENT_IS(0, self)},
        {.call = SCMP_SYS(exit)},
        {.call = SCMP_SYS(exit_group)},

        {SCMP_SYS(ioctl), SANDBOX_PERF_EVENTS, ARGUMENT_IS(1, PERF_EVENT_IOC_SET_OUTPUT)},
        {SCMP_SYS(ioctl), SANDBOX_PERF_EVENTS, ARGUMENT_IS(1, PERF_EVENT_IOC_ENABLE)},
        {SCMP_SYS(ioctl), SANDBOX_PERF_EVENTS, ARGUMENT_IS(1, PERF_EVENT_IOC_DISABLE)},
        {SCMP_SYS(ioctl), SANDBOX_PERF_EVENTS, ARGUMENT_IS(1, PERF_EVENT_IOC_PERIOD)},
        {SCMP_SYS(ioctl), SANDBOX_PERF_EVENTS, ARGUMENT_IS(1, PERF_EVENT_IOC_ID)},
        {SCMP_SYS(clone), SANDBOX_PERF_EVENTS, ARGUMENT_HAS(0, CLONE_THREAD, CLONE_THREAD)},
        {SCMP_SYS(set_robust_list), .right = SANDBOX_PERF_EVENTS},
        {SCMP_SYS(rseq), .right = SANDBOX_PERF_EVENTS},

        {SCMP_SYS(fstat), .right = SANDBOX_FILE_STATUS},
        {SCMP_SYS(newfstatat), SANDBOX_FILE_STATUS, ARGUMENT_IS(3, AT_EMPTY_PATH)},
        {SCMP_SYS(fcntl), SANDBOX_FILE_STATUS, ARGUMENT_IS(1, F_GETFD)},

        {SCMP_SYS(timer_create), .right = SANDBOX_TIMERS},
        {SCMP_SYS(timer_settime), .right = SANDBOX_TIMERS},
        {SCMP_SYS(timer_delete), .right = SANDBOX_TIMERS},
        {SCMP_SYS(rt_sigreturn), .right = SANDBOX_TIMERS},
    };
    /* Its flags are in memory, where no filter can look. On ENOSYS glibc calls clone(). */
    int status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);

    TABLE_EACH (rule, rules)
        if (!status && (rule->right & rights) == rule->right)
            status = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call,
                                            rule->filter.op != 0, &rule->filter);
    return status;
}

static void filter_system_calls(unsigned rights)
{
    /* Not a kill: glibc tries files that it can do without, and newer versions try new calls. */
    scmp_filter_ctx filter = must_have(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    int status = add_rules(filter, rights) ?: seccomp_load(filter);

    if (status)
        log_debug("parsing without a seccomp filter: %s", strerror(-status));
    seccomp_release(filter);
}

void sandbox_enter(unsigned rights)
{
    if (IS_SANITIZED) /* their run-time libraries open files, and trace their own process */
        return;
    leave_root();
    drop_capabilities();
    child_follow_parent();
    filter_system_calls(rights);
}
