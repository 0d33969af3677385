#include "agent/ptrace/short_transfer.h"

#include "agent/ptrace/arch.h"
#include "common/file.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/platform/credentials.h"

#include <fcntl.h>
#include <linux/major.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

/* Minor numbers, from the kernel's devices.txt. */
enum {
    DEVICE_ZERO = 5,
    DEVICE_FULL = 7,
    DEVICE_RANDOM = 8,
    DEVICE_URANDOM = 9
};

static bool is_endless_device(pid_t tid, int fd)
{
    AUTO_FREE char *path = text_format("/proc/%d/fd/%d", tid, fd);
    AUTO_FREE char *target = file_read_link("%s", path);
    struct stat file;

    /* The name comes first, since stat() could wait on a network file system. */
    if (!target || !text_starts_with(target, "/dev/") || stat(path, &file) != 0 ||
        !S_ISCHR(file.st_mode) || major(file.st_rdev) != MEM_MAJOR)
        return false;

    unsigned device = minor(file.st_rdev);

    return device == DEVICE_ZERO || device == DEVICE_FULL || device == DEVICE_RANDOM ||
           device == DEVICE_URANDOM;
}

static bool is_blocking(pid_t tid, int fd)
{
    AUTO_FREE char *info = file_read_text(4 * KIB, "/proc/%d/fdinfo/%d", tid, fd);

    return info && !(strtoul(task_field(info, "flags"), NULL, 8) & O_NONBLOCK);
}

enum short_transfer short_transfer_of(pid_t tid)
{
    struct system_call call;

    if (!cpu_read_call(tid, &call) || call.result <= 0 ||
        (uint64_t)call.result >= call.arguments[call.number == SYS_getrandom ? 1 : 2])
        return SHORT_NONE;

    int fd = (int)call.arguments[0];

    switch (call.number) {
    case SYS_getrandom:
        return SHORT_REPEATABLE;
    case SYS_read:
    case SYS_pread64:
        return is_endless_device(tid, fd) ? SHORT_REPEATABLE : SHORT_NONE;
    case SYS_sendto:
        return !(call.arguments[3] & MSG_DONTWAIT) && is_blocking(tid, fd) ? SHORT_WRITE
                                                                           : SHORT_NONE;
    case SYS_write:
        return is_blocking(tid, fd) ? SHORT_WRITE : SHORT_NONE;
    default:
        return SHORT_NONE;
    }
}
