#include "agent/ptrace/arch.h"

#include "common/file.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/platform/credentials.h"

#include <elf.h>
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#if defined(__x86_64__)

/* The kernel's own results. */
#define ERESTARTNOINTR 513 /* start again */
#define ERESTARTNOHAND 514 /* start again, or give EINTR if a handler runs */

/* These have done nothing when they give EINTR. That is not so of every call: close() has. */
static bool is_repeatable(uint64_t call)
{
    static const uint64_t calls[] = {
        SYS_read,       SYS_readv,       SYS_recvfrom,        SYS_recvmsg,      SYS_recvmmsg,
        SYS_write,      SYS_writev,      SYS_sendto,          SYS_sendmsg,      SYS_sendmmsg,
        SYS_sendfile,   SYS_splice,      SYS_accept,          SYS_accept4,      SYS_connect,
        SYS_semop,      SYS_semtimedop,  SYS_rt_sigtimedwait, SYS_io_getevents, SYS_io_uring_enter,
        SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2,
    };

    TABLE_EACH (repeatable, calls) {
        if (*repeatable == call)
            return true;
    }
    return false;
}

bool cpu_read_registers(pid_t tid, struct snapshot *snapshot)
{
    struct user_regs_struct all;

    if (ptrace(PTRACE_GETREGS, tid, NULL, &all) != 0)
        return false;
    snapshot_set_registers(snapshot, &all);
    return true;
}

uint64_t cpu_thread_pointer(pid_t tid)
{
    long base = ptrace(PTRACE_PEEKUSER, tid, offsetof(struct user_regs_struct, fs_base), NULL);

    return MAX(base, 0);
}

long cpu_last_call(pid_t tid)
{
    long call = ptrace(PTRACE_PEEKUSER, tid, offsetof(struct user_regs_struct, orig_rax), NULL);

    return MAX(call, -1);
}

bool cpu_read_call(pid_t tid, struct system_call *call)
{
    struct user_regs_struct all;

    if (ptrace(PTRACE_GETREGS, tid, NULL, &all) != 0 || all.cs == CODE_SEGMENT_32)
        return false;
    *call = (struct system_call){
        .number = (long)all.orig_rax,
        .arguments = {all.rdi, all.rsi, all.rdx, all.r10},
        .result = (int64_t)all.rax,
    };
    return call->number >= 0;
}

void cpu_repeat_call(pid_t tid)
{
    ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax), (long)-ERESTARTNOINTR);
}

void cpu_restart_call(pid_t tid)
{
    struct user_regs_struct all;

    if (ptrace(PTRACE_GETREGS, tid, NULL, &all) != 0 || (int64_t)all.rax != -EINTR ||
        all.cs == CODE_SEGMENT_32 || !is_repeatable(all.orig_rax))
        return;
    all.rax = -ERESTARTNOHAND;
    ptrace(PTRACE_SETREGS, tid, NULL, &all);
}

#else

#define SVC_INSTRUCTION 0xd4000001
#define CALL_REGISTER 8
#define DESCRIPTORS_SEARCHED 256
#define LIBC_SIGNALS (UINT64_C(3) << 31) /* 32 and 33, which it keeps for its threads */

/* Returns the size that the kernel filled or took, or 0. */
static size_t transfer(int request, pid_t tid, uintptr_t set, void *bytes, size_t size)
{
    struct iovec place = {bytes, size};

    return ptrace(request, tid, (void *)set, &place) == 0 ? place.iov_len : 0;
}

bool cpu_read_registers(pid_t tid, struct snapshot *snapshot)
{
    union {
        struct user_regs_struct wide;
        uint32_t narrow[16];
    } all;
    size_t size = transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &all, sizeof(all));
    struct registers *registers = &snapshot->registers;

    snapshot->is_32_bit = size < sizeof(all.wide);
    if (!size)
        return false;
    if (snapshot->is_32_bit) {
        registers->known = UINT64_C(1) << REGISTER_SP | UINT64_C(1) << REGISTER_IP;
        registers->values[REGISTER_SP] = all.narrow[13];
        registers->values[REGISTER_IP] = all.narrow[15];
    } else {
        snapshot_set_registers(snapshot, &all.wide);
    }
    return true;
}

static bool follows_svc(pid_t tid, uint64_t pc)
{
    return (uint32_t)ptrace(PTRACE_PEEKTEXT, tid, (void *)(pc - 4), NULL) == SVC_INSTRUCTION;
}

uint64_t cpu_thread_pointer(pid_t tid)
{
    uint64_t pointer = 0;

    transfer(PTRACE_GETREGSET, tid, NT_ARM_TLS, &pointer, sizeof(pointer));
    return pointer;
}

long cpu_last_call(pid_t tid)
{
    struct user_regs_struct all;

    /* For a call that is to start again, the kernel has stepped back already. */
    if (transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &all, sizeof(all)) != sizeof(all) ||
        !(follows_svc(tid, all.pc) || follows_svc(tid, all.pc + 4)))
        return -1;
    return (long)all.regs[CALL_REGISTER];
}

/* The result has overwritten the first argument. */
bool cpu_read_call(UNUSED pid_t tid, UNUSED struct system_call *call)
{
    return false;
}

void cpu_repeat_call(UNUSED pid_t tid)
{
}

static bool is_epoll(uint64_t call)
{
    return call == SYS_epoll_pwait || call == SYS_epoll_pwait2;
}

static bool has_handlers(pid_t tid)
{
    AUTO_FREE char *status = task_read_fields(tid);

    return !status || strtoull(task_field(status, "SigCgt"), NULL, 16) & ~LIBC_SIGNALS;
}

/* -1 if there are several, or too many descriptors to look through while the thread waits. */
static int sole_epoll_descriptor(pid_t tid)
{
    AUTO(array) pid_list descriptors = {0};
    int found = -1;

    task_list_descriptors(tid, &descriptors);
    if (descriptors.count > DESCRIPTORS_SEARCHED)
        return -1;
    ARRAY_EACH (fd, &descriptors) {
        AUTO_FREE char *file = file_read_link("/proc/%d/fd/%d", tid, *fd);

        if (!file || !text_equal(file, "anon_inode:[eventpoll]"))
            continue;
        if (found >= 0)
            return -1;
        found = *fd;
    }
    return found;
}

/*
 * This kernel has decided against a restart before the stop, so we step the thread back. But the
 * result has overwritten the first argument, which can be known again only of an epoll call. And a
 * thread that is just back from a handler looks the same, though its EINTR is real; a program with
 * handlers expects those, so it is left alone.
 */
void cpu_restart_call(pid_t tid)
{
    struct user_regs_struct all;

    if (transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &all, sizeof(all)) != sizeof(all) ||
        (int64_t)all.regs[0] != -EINTR || !is_epoll(all.regs[CALL_REGISTER]) ||
        !follows_svc(tid, all.pc) || has_handlers(tid))
        return;

    int fd = sole_epoll_descriptor(tid);

    if (fd < 0)
        return;
    all.regs[0] = fd;
    all.pc -= 4;
    transfer(PTRACE_SETREGSET, tid, NT_PRSTATUS, &all, sizeof(all));
}

#endif
