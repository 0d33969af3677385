#include "probe/platform/credentials.h"

#include "common/file.h"
#include "common/task.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STATUS_LIMIT MIB /* a process may be in 65,536 groups */

const struct capability access_capabilities[] = {
    {"CAP_SYS_ADMIN", CAP_SYS_ADMIN},
    {"CAP_PERFMON", CAP_PERFMON},
    {"CAP_BPF", CAP_BPF},
    {"CAP_SYS_PTRACE", CAP_SYS_PTRACE},
    {"CAP_SYSLOG", CAP_SYSLOG},
    {"CAP_IPC_LOCK", CAP_IPC_LOCK},
};

/* getpwuid() would load NSS modules, which a static program cannot. */
struct passwd_row {
    struct passwd fields;
    char texts[4096];
};

static bool find_user(uid_t uid, struct passwd_row *row)
{
    AUTO_FREE char *text = file_read_text(16 * MIB, "/etc/passwd");
    FILE *users = text ? fmemopen(text, strlen(text), "r") : NULL;
    struct passwd *found = NULL;

    if (!users)
        return false;
    while (fgetpwent_r(users, &row->fields, row->texts, sizeof(row->texts), &found) == 0 &&
           found->pw_uid != uid)
        continue;
    fclose(users);
    return found;
}

struct user_account access_identify(uid_t uid)
{
    struct user_account identity = {.uid = uid};
    struct passwd_row row;

    if (find_user(uid, &row))
        text_escape(identity.name, sizeof(identity.name), row.fields.pw_name,
                    strlen(row.fields.pw_name));
    else
        snprintf(identity.name, sizeof(identity.name), uid ? "%u" : "root", uid);
    return identity;
}

struct user_account access_identify_often(uid_t uid)
{
    static struct {
        struct user_account account;
        int64_t good_until;
    } known[61];
    __typeof__(*known) *slot = &known[uid % LENGTH(known)];

    if (slot->account.uid != uid || slot->good_until < clock_monotonic()) {
        slot->account = access_identify(uid);
        slot->good_until = clock_monotonic() + MINUTE;
    }
    return slot->account;
}

char *access_home_of(uid_t uid)
{
    struct passwd_row row;

    return find_user(uid, &row) ? text_copy(row.fields.pw_dir) : NULL;
}

/* Each of these makes a call that the kernel must reject, and says whether it got that far. */

static bool reaches_perf(void)
{
    return syscall(SYS_perf_event_open, NULL, 0, -1, -1, ~0UL) < 0 && errno == EINVAL;
}

static bool reaches_ptrace(void)
{
    return ptrace(PTRACE_SEIZE, 0, NULL, NULL) < 0 && errno == ESRCH;
}

/* For the unprivileged, the kernel itself may answer EPERM first: that is shut too. */
static bool reaches_bpf(void)
{
    return syscall(SYS_bpf, -1, NULL, 0) < 0 && errno == EINVAL;
}

/* In a child, in case the filter kills. It answers through a pipe, since SIGCHLD may be ignored. */
static enum seccomp_verdict try_seccomp(bool (*reaches_kernel)(void))
{
    int ends[2];
    char answer = SECCOMP_KILLS;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return SECCOMP_ALLOWS;

    pid_t child = fork();

    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        answer = reaches_kernel() ? SECCOMP_ALLOWS : SECCOMP_DENIES;
        _exit(!file_write_all(ends[1], &answer, 1));
    }
    close(ends[1]);
    if (child < 0 || TEMP_FAILURE_RETRY(read(ends[0], &answer, 1)) < 0)
        answer = SECCOMP_ALLOWS;
    close(ends[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return answer;
}

void access_gather(struct access *access)
{
    AUTO_FREE char *status = file_read_text(STATUS_LIMIT, "/proc/self/status");
    AUTO_FREE char *uid_map = file_read_text(64 * KIB, "/proc/self/uid_map");
    struct rlimit locked = {0}, descriptors = {0};

    getrlimit(RLIMIT_MEMLOCK, &locked);
    getrlimit(RLIMIT_NOFILE, &descriptors);
    *access = (struct access){
        .user = access_identify(geteuid()),
        .gid = getegid(),
        .capabilities = strtoull(task_field(status, "CapEff"), NULL, 16),
        .in_user_namespace = uid_map && !strstr(uid_map, " 4294967295"),
        .has_seccomp = prctl(PR_GET_SECCOMP) > 0,
        .lock_limit = locked.rlim_cur,
        .descriptor_limit = descriptors.rlim_cur,
        .descriptor_hard_limit = descriptors.rlim_max,
    };
    if (access->has_seccomp) {
        access->perf_seccomp = try_seccomp(reaches_perf);
        access->ptrace_seccomp = try_seccomp(reaches_ptrace);
        access->bpf_seccomp = try_seccomp(reaches_bpf);
    }
}

bool access_has(const struct access *access, unsigned capability)
{
    return !access->in_user_namespace && access->capabilities >> capability & 1;
}

static void read_name(pid_t pid, char *name, size_t capacity)
{
    struct task_status status;

    if (task_read_status(pid, pid, &status))
        text_escape(name, capacity, status.name, strlen(status.name));
}

/* Returns the effective one of a line of ids, and notes if the real or the saved one differs. */
static unsigned read_ids(const char *ids, bool *are_mixed)
{
    unsigned real = 0, effective = 0, saved = 0;

    sscanf(ids, "%u %u %u", &real, &effective, &saved);
    *are_mixed |= real != effective || saved != effective;
    return effective;
}

void target_credentials_gather(pid_t pid, struct target_credentials *subject)
{
    AUTO_FREE char *status = task_read_fields(pid);
    AUTO_FREE char *memory = text_format("/proc/%d/mem", pid);
    struct task_status task;
    struct stat file;

    *subject = (struct target_credentials){.pid = pid, .exists = status != NULL};
    if (!status)
        return;
    read_name(pid, subject->name, sizeof(subject->name));
    subject->owner = access_identify(read_ids(task_field(status, "Uid"), &subject->has_mixed_ids));
    subject->gid = read_ids(task_field(status, "Gid"), &subject->has_mixed_ids);
    /* A process whose first thread has left shows as a zombie while the others run. */
    subject->is_zombie =
        *task_field(status, "State") == 'Z' && strtol(task_field(status, "Threads"), NULL, 10) <= 1;
    subject->is_kernel_thread = task_read_status(pid, pid, &task) && task.is_kernel_thread;
    /* The kernel gives root the files of a process that is not dumpable. */
    subject->is_dumpable = stat(memory, &file) != 0 || file.st_uid == subject->owner.uid;
    subject->capabilities = strtoull(task_field(status, "CapPrm"), NULL, 16);
    subject->tracer = (pid_t)strtol(task_field(status, "TracerPid"), NULL, 10);
    if (subject->tracer)
        read_name(subject->tracer, subject->tracer_name, sizeof(subject->tracer_name));
}
