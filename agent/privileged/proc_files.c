/* What the kernel says of the targets and the machine: the only files that are asked for by path.
 */
#include "agent/privileged/blocking.h"
#include "agent/privileged/services.h"
#include "agent/target/container.h"
#include "agent/target/vmm.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/vfs.h>

#include <linux/magic.h>

#define READ_LIMIT (64 * MIB)
#define NUMBER "+([0-9])"
#define OF_TARGET "/proc/" NUMBER
#define OF_THREAD OF_TARGET "/task/" NUMBER

static const struct allowed_path {
    const char *pattern;
    enum file_part part;
    bool is_handed_over; /* it is read often, by anyone's right, and never waits for the target */
} allowed_paths[] = {
    {OF_THREAD "/@(stat|schedstat|cgroup)", FILE_CONTENTS, true},
    {OF_THREAD "/syscall", FILE_CONTENTS, false},
    {OF_TARGET "/@(stat|status)", FILE_CONTENTS, true},
    {OF_TARGET "/@(auxv|cmdline|maps)", FILE_CONTENTS, false},
    {OF_TARGET "/exe", FILE_LINK, false},
    {OF_TARGET "/map_files/+([-0-9a-f])", FILE_LINK, false},
    {OF_TARGET "/task", FILE_NAMES, false},
    {"/proc/stat", FILE_CONTENTS, true},
    {"/proc/self/mountinfo", FILE_CONTENTS, false},
    {"/sys/devices/system/cpu/online", FILE_CONTENTS, true},
    {"/sys/class/rtc/rtc0/since_epoch", FILE_CONTENTS, true},
    {"/etc/passwd", FILE_CONTENTS, false},
};

bool read_without_stalling(const char *path, enum file_part part, size_t limit, struct buffer *into)
{
    if (!blocking_begin(hash_bytes(path, strlen(path)), path))
        return false;

    bool is_read = file_read_directly(path, part, limit, into);

    blocking_end();
    return is_read;
}

static int hand_over(const char *path, struct exchange *exchange)
{
    if (!blocking_begin(hash_bytes(path, strlen(path)), path))
        return errno;
    exchange->reply_fd = open(path, O_RDONLY | O_CLOEXEC);
    blocking_end();
    return exchange->reply_fd < 0 ? errno : 0;
}

/* Cgroups can be mounted anywhere, so the file system decides, before the file is really opened. */
static int hand_over_cgroup_file(const char *path, struct exchange *exchange)
{
    struct statfs system = {0};

    if (!blocking_begin(hash_bytes(path, strlen(path)), path))
        return errno;

    AUTO_CLOSE int handle = open(path, O_PATH | O_CLOEXEC);
    AUTO_FREE char *same = text_format("/proc/self/fd/%d", handle);

    fstatfs(handle, &system);
    blocking_end();
    if (system.f_type != CGROUP_SUPER_MAGIC && system.f_type != CGROUP2_SUPER_MAGIC)
        return ENOENT;
    return hand_over(same, exchange);
}

static const struct allowed_path *find_allowed(const char *path, uint64_t part)
{
    TABLE_EACH (allowed, allowed_paths)
        if (allowed->part == part && fnmatch(allowed->pattern, path, FNM_EXTMATCH) == 0)
            return allowed;
    return NULL;
}

int serve_read(struct broker_state *state, struct exchange *exchange)
{
    struct read_request request;

    MESSAGE_READ(&exchange->request, &request);

    const char *path = cursor_string(&exchange->request);
    const struct allowed_path *allowed =
        strlen(path) < 128 ? find_allowed(path, request.part) : NULL;

    if (!allowed)
        return text_ends_with(path, "/cpu.stat") ? hand_over_cgroup_file(path, exchange) : EPERM;
    if (text_starts_with(allowed->pattern, OF_TARGET) &&
        !grants_allow(&state->grants,
                      (pid_t)MIN(strtol(path + strlen("/proc/"), NULL, 10), INT_MAX)))
        return ENOENT;
    if (allowed->is_handed_over)
        return hand_over(path, exchange);
    return file_read(path, allowed->part, MIN(request.limit, READ_LIMIT), &exchange->reply) ? 0
                                                                                            : errno;
}

int serve_open_memory(struct broker_state *state, struct exchange *exchange)
{
    pid_t tid = (pid_t)cursor_u32(&exchange->request);
    AUTO_FREE char *path = text_format("/proc/%d/mem", tid);

    return grants_allow(&state->grants, tid) ? hand_over(path, exchange) : ESRCH;
}

int serve_name_container(struct broker_state *state, struct exchange *exchange)
{
    pid_t pid = (pid_t)cursor_u32(&exchange->request);
    AUTO_FREE char *membership =
        grants_allow(&state->grants, pid) ? cgroup_read_membership(pid, pid) : NULL;
    AUTO_FREE char *cgroup = membership ? cgroup_main_path(membership) : NULL;
    struct container container;

    if (!cgroup || !container_of(pid, cgroup, &container))
        return ESRCH;
    buffer_append(&exchange->reply, &container, sizeof(container));
    return 0;
}

int serve_name_domain(struct broker_state *state, struct exchange *exchange)
{
    pid_t pid = (pid_t)cursor_u32(&exchange->request);
    struct vmm vmm;

    if (!grants_allow(&state->grants, pid) || !vmm_read(pid, NULL, &vmm))
        return ESRCH;
    buffer_append(&exchange->reply, &vmm, sizeof(vmm));
    return 0;
}

/*
 * Reading it holds up every program that takes a lock. But a lock is free at times, so a file that
 * one read lacks is looked for again: soon at first, and once a second if that goes on.
 */
static bool is_listed_as_locked(const char *inode)
{
    static char *locks;
    static int64_t read_at, pause;
    int64_t age = clock_monotonic() - read_at;

    if (locks && age < SECOND && strstr(locks, inode))
        return true;
    if (age < pause)
        return false;
    free(locks);
    locks = file_read_text(READ_LIMIT, "/proc/locks");
    read_at = clock_monotonic();
    pause = age > 2 * SECOND ? MILLISECOND : MIN(2 * pause, SECOND);
    return locks && strstr(locks, inode);
}

/* A line of /proc/locks has MAJOR:MINOR:INODE, but not always the device that stat() gives. */
static bool is_locked(struct descriptor_request request, const char *link)
{
    AUTO_FREE char *own = file_read_text(MIB, "/proc/%d/fdinfo/%d", request.tid, request.fd);

    if (own && strstr(own, "\nlock:"))
        return true;

    struct stat status;

    if (!blocking_begin(hash_bytes(link, strlen(link)), link))
        return false;

    bool exists = stat(link, &status) == 0;

    blocking_end();

    AUTO_FREE char *inode = exists ? text_format(":%ju ", (uintmax_t)status.st_ino) : NULL;

    return inode && is_listed_as_locked(inode);
}

/* The descriptor may be another file's by now, so only one that has been seen locked is named. */
int serve_name_locked_file(struct broker_state *state, struct exchange *exchange)
{
    static uint64_t seen_locked[64]; /* hashes of paths */
    struct descriptor_request request;

    if (!MESSAGE_READ(&exchange->request, &request) || !grants_allow(&state->grants, request.tid))
        return ESRCH;

    AUTO_FREE char *link = text_format("/proc/%d/fd/%d", request.tid, request.fd);
    AUTO_FREE char *path = file_read_link("%s", link);
    uint64_t key = path ? hash_bytes(path, strlen(path)) : 0;
    uint64_t *slot = &seen_locked[key % LENGTH(seen_locked)];

    if (!path || (*slot != key && !is_locked(request, link)))
        return ENOENT;
    *slot = key;
    buffer_append(&exchange->reply, path, strlen(path) + 1);
    return 0;
}
