#include "agent/privileged/found_file.h"

#include "agent/privileged/blocking.h"
#include "common/file.h"
#include "common/hash.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <linux/magic.h>

struct descriptor_path descriptor_path(int fd)
{
    struct descriptor_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* What the kernel has in memory, for which it asks no server. */
static bool peek(int handle, dev_t *device, mode_t *mode)
{
    struct statx known;

    if (statx(handle, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &known) != 0)
        return false;
    *device = makedev(known.stx_dev_major, known.stx_dev_minor);
    *mode = known.stx_mode;
    return true;
}

int handle_open(int folder, const char *name, int flags, uint64_t key, const char *subject,
                struct stat *status)
{
    dev_t device = key;
    mode_t mode;

    if (!blocking_begin(key, subject))
        return -1;

    AUTO_CLOSE int handle = openat(folder, name, O_PATH | O_CLOEXEC | flags);

    peek(handle, &device, &mode);
    blocking_end();
    if (handle < 0 || !blocking_begin(device, subject))
        return -1;

    bool is_known = fstat(handle, status) == 0;

    blocking_end();
    return is_known ? take_descriptor(&handle) : -1;
}

int handle_open_link(const char *link, const char *subject, struct stat *status)
{
    return handle_open(AT_FDCWD, link, 0, hash_bytes(link, strlen(link)), subject, status);
}

struct found_file file_find_in_proc(const char *link, const char *path)
{
    struct found_file found = {.handle = -1, .path = path};
    AUTO_CLOSE int handle = handle_open_link(link, path, &found.status);

    if (handle >= 0 && S_ISREG(found.status.st_mode)) {
        found.handle = take_descriptor(&handle);
        found.owner_can_read = true; /* it has the file mapped */
    }
    return found;
}

void found_file_auto(struct found_file *file)
{
    descriptor_auto(&file->handle);
}

static bool is_local(int handle)
{
    enum {
        ZFS_MAGIC = 0x2fc12fc1
    };
    static const uint32_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, EROFS_SUPER_MAGIC_V1,  SQUASHFS_MAGIC,
                                     ZFS_MAGIC,        OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     RAMFS_MAGIC,      HUGETLBFS_MAGIC};
    struct statfs system = {0};

    fstatfs(handle, &system);
    TABLE_EACH (type, types)
        if ((uint32_t)system.f_type == *type)
            return true;
    return false;
}

/* Without O_NONBLOCK, a lease on the file would hold us up. */
static int open_for_reading(int handle)
{
    return open(descriptor_path(handle).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/* A core file is in ELF too, and is somebody's memory. /proc/kcore is the kernel's. */
static bool starts_with(int fd, const char *magic)
{
    Elf64_Ehdr head = {0};
    ssize_t size = (ssize_t)strlen(magic);

    return fd >= 0 && pread(fd, &head, sizeof(head), 0) >= size &&
           memcmp(&head, magic, size) == 0 && head.e_type != ET_CORE;
}

int found_file_open(const struct found_file *file, const char *magic, bool *is_remote)
{
    if (!blocking_begin(file->status.st_dev, file->path))
        return -1;

    int fd = open_for_reading(file->handle);
    bool is_wanted = starts_with(fd, magic);

    *is_remote = !is_local(file->handle);
    if (!is_wanted || *is_remote)
        descriptor_auto(&fd);
    blocking_end();
    return is_wanted && *is_remote ? fcntl(file->handle, F_DUPFD_CLOEXEC, 0) : fd;
}

ssize_t remote_file_read(int handle, void *into, size_t size, uint64_t offset)
{
    AUTO_FREE char *path = file_read_link("%s", descriptor_path(handle).text);
    dev_t device;
    mode_t mode;

    /* Opened anew, a process's memory would be that of whatever program it runs by now. */
    if (!path || !(fcntl(handle, F_GETFL) & O_PATH) || !peek(handle, &device, &mode) ||
        !S_ISREG(mode)) {
        errno = EBADF;
        return -1;
    }
    if (!blocking_begin(device, path))
        return -1;

    int fd = open_for_reading(handle);
    ssize_t got = fd < 0 ? -1 : pread(fd, into, size, (off_t)MIN(offset, INT64_MAX));

    descriptor_auto(&fd);
    blocking_end();
    return got;
}
