/*
 * refuse CALL[=ERROR][,...] COMMAND...: runs a command under a seccomp filter that makes these
 * system calls fail, as a container or an old kernel would. ERROR is EPERM unless it is given;
 * KILL ends the caller instead, as systemd's filters do.
 *
 *     refuse perf_event_open,bpf=ENOSYS virtprof probe
 */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct named {
    const char *name;
    unsigned number;
};

/* clang-format off */
#define CALL(name) {#name, SYS_##name}
#define ERROR(name) {#name, name}

static const struct named calls[] = {
    CALL(bpf), CALL(chdir), CALL(clone3), CALL(close_range), CALL(getrandom), CALL(kcmp),
    CALL(memfd_create), CALL(name_to_handle_at), CALL(openat2), CALL(perf_event_open),
    CALL(pidfd_open), CALL(pidfd_send_signal), CALL(prctl), CALL(process_vm_readv), CALL(ptrace),
    CALL(renameat2), CALL(sched_setaffinity), CALL(seccomp), CALL(setns), CALL(statx),
    CALL(unshare), {0},
};

static const struct named errors[] = {
    ERROR(EACCES), ERROR(EINVAL), ERROR(EMFILE), ERROR(ENODEV), ERROR(ENOENT), ERROR(ENOMEM),
    ERROR(ENOSYS), ERROR(EOPNOTSUPP), ERROR(EPERM), {"KILL", 0}, {0},
};
/* clang-format on */

static unsigned number_of(const struct named *table, const char *name)
{
    for (; table->name; table++)
        if (strcmp(table->name, name) == 0)
            return table->number;
    errx(125, "'%s' is not in the tables of refuse.c", name);
}

static void refuse(unsigned call, unsigned error)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, error ? SECCOMP_RET_ERRNO | error : SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {.len = sizeof code / sizeof *code, .filter = code};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        err(125, "cannot install a seccomp filter");
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(125, "usage: refuse CALL[=ERROR][,...] COMMAND...");

    for (char *list = argv[1], *item; (item = strsep(&list, ","));) {
        unsigned call = number_of(calls, strsep(&item, "="));

        if (call == SYS_ptrace) /* which a sanitized program would need to look for leaks */
            setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
        refuse(call, item ? number_of(errors, item) : EPERM);
    }
    execvp(argv[2], argv + 2);
    err(127, "%s", argv[2]);
}
