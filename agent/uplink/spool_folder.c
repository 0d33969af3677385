#include "agent/uplink/spool_folder.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HOST_CID 2
#define RESERVE_DIVISOR 20
#define LARGEST_RESERVE (1024 * MIB)

/* Under `sudo -E`, the environment names folders in another user's home. */
static bool make_folders(char *path)
{
    struct stat parent;
    char *slash = strrchr(path, '/');

    if (access(path, F_OK) == 0)
        return true;
    if (slash == path)
        return mkdir(path, 0700) == 0 || errno == EEXIST;
    *slash = '\0';

    bool has_parent = make_folders(path) && stat(path, &parent) == 0;

    *slash = '/';
    if (!has_parent)
        return false;
    errno = EACCES;
    return (parent.st_uid == geteuid() || parent.st_uid == 0) &&
           (mkdir(path, 0700) == 0 || errno == EEXIST);
}

/* What is found in the folder is sent under this guest's name, so nobody else may have made it. */
static int open_private(char *path, struct error *error)
{
    AUTO_CLOSE int fd =
        make_folders(path) ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0 || faccessat(fd, ".", W_OK, 0) != 0)
        error_system(error, errno, "cannot write in %s", path);
    else if (status.st_uid != geteuid() || (status.st_mode & 077))
        error_set(error, "%s is not this user's alone", path);
    else
        return take_descriptor(&fd);
    return -1;
}

/* NULL unless the variable names a folder. systemd puts colons between several. */
static char *path_under(const char *variable, const char *rest)
{
    const char *value = getenv(variable);

    return value && *value == '/' ? text_format("%.*s/%s", (int)strcspn(value, ":"), value, rest)
                                  : NULL;
}

static void choose_folder(struct spool_folder *folder)
{
    char *paths[] = {
        path_under("STATE_DIRECTORY", "backlog"),
        path_under("XDG_STATE_HOME", "virtprof/backlog"),
        geteuid() ? path_under("HOME", ".local/state/virtprof/backlog")
                  : text_copy("/var/spool/virtprof"),
        text_format("/var/tmp/virtprof-backlog-%u", geteuid()),
    };
    struct error later;

    TABLE_EACH (path, paths) {
        if (*path && !folder->path) {
            folder->fd = open_private(*path, *folder->trouble.message ? &later : &folder->trouble);
            folder->path = folder->fd >= 0 ? text_copy(*path) : NULL;
            folder->is_of_service = folder->path && path == paths;
        }
        free(*path);
    }
    error_remedy(&folder->trouble, "set XDG_STATE_HOME to a folder that this user can write");
}

/* The socket and its folder need not be there yet, so the path is tidied as text. */
static void append_absolute_path(struct buffer *text, const char *path)
{
    AUTO_FREE char *current = *path == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *whole = text_format("%s/%s", current ?: "", path);

    for (char *rest = whole, *part; (part = strsep(&rest, "/"));)
        if (*part && !text_equal(part, "."))
            buffer_printf(text, "/%s", part);
}

static char *name_destination(const struct address *address, const struct token *token)
{
    struct buffer text = {0};

    switch (address->transport) {
    case TRANSPORT_UNIX:
        buffer_printf(&text, "unix:");
        append_absolute_path(&text, address->name);
        break;
    case TRANSPORT_SERIAL:
        buffer_printf(&text, "serial:%s", address->name);
        break;
    case TRANSPORT_VSOCK:
        buffer_printf(&text, "vsock:%u:%u", address->has_cid ? address->cid : HOST_CID,
                      address->port);
        break;
    case TRANSPORT_TLS: /* the key is the collector, wherever that has moved */
        buffer_printf(&text, "tls:%s%s:", token->name, token->is_group ? "/" : "");
        TABLE_EACH (byte, token->pin)
            buffer_printf(&text, "%02x", *byte);
    }
    return buffer_text(&text);
}

static uint64_t identify_machine(const Virtprof__Machine *machine)
{
    AUTO_FREE char *of_system = file_read_text(KIB, "/etc/machine-id");
    AUTO_FREE char *of_firmware = file_read_text(KIB, "/sys/class/dmi/id/product_uuid");
    AUTO_FREE char *all =
        text_format("%s\n%s%s", machine->hostname, of_system ?: "", of_firmware ?: "");

    return XXH3_64bits(all, strlen(all));
}

void spool_folder_open(struct spool_folder *folder, const struct address *address,
                       const struct token *token, const Virtprof__Machine *machine)
{
    choose_folder(folder);
    folder->destination = name_destination(address, token);
    folder->machine = identify_machine(machine);
    folder->boot_id = file_read_text(KIB, "/proc/sys/kernel/random/boot_id") ?: text_copy("");
}

void spool_folder_release(struct spool_folder *folder)
{
    if (folder->path)
        close(folder->fd);
    free(folder->path);
    free(folder->destination);
    free(folder->boot_id);
}

bool spool_folder_check_room(const struct spool_folder *folder, size_t size, struct error *error)
{
    struct statvfs disk;

    if (fstatvfs(folder->fd, &disk) != 0)
        return error_system(error, errno, "cannot measure the disk of %s", folder->path);

    uint64_t reserve = MIN(disk.f_blocks * disk.f_frsize / RESERVE_DIVISOR, LARGEST_RESERVE);

    if (!disk.f_blocks || disk.f_bavail * disk.f_frsize >= reserve + size)
        return true;
    error_set(error, "the disk of %s is nearly full", folder->path);
    return error_remedy(error, "the backlog is written as soon as there is room");
}
