#include "probe/event/tracefs.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/mount.h>

#define FILE_LIMIT (4 * MIB)
#define USUAL_FOLDER "/sys/kernel/tracing"

/* Linux 5.2 can mount a file system without attaching it to any folder. */
static int mount_detached(void)
{
    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);

    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
}

/* An empty folder is no tracefs, and leaves ENOENT. */
static int open_mounted(const char *folder)
{
    AUTO_CLOSE int root = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int events = root < 0 ? -1 : openat(root, "events", O_PATH | O_CLOEXEC);

    return events < 0 ? -1 : take_descriptor(&root);
}

int tracefs_open(struct error *error)
{
    int root = open_mounted(USUAL_FOLDER);

    if (root >= 0)
        return root;
    if (errno == EACCES) {
        error_system(error, errno, "cannot read tracefs, at " USUAL_FOLDER);
        error_remedy(error, "run as root");
        return -1;
    }
    root = mount_detached();
    if (root < 0 && errno == ENODEV) {
        error_set(error, "this kernel was built without tracefs");
        return -1;
    }
    /* Last, since to look there is to mount it for the whole machine. */
    if (root < 0)
        root = open_mounted("/sys/kernel/debug/tracing");
    if (root < 0) {
        error_set(error, "tracefs is not mounted");
        error_remedy(error, "%smount it: mount -t tracefs tracefs " USUAL_FOLDER,
                     geteuid() ? "run as root; if that is not enough, " : "");
    }
    return root;
}

static char *read_below(int tracefs, const char *path)
{
    AUTO_CLOSE int file = openat(tracefs, path, O_RDONLY | O_CLOEXEC);
    AUTO(buffer) struct buffer text = {0};

    if (file < 0 || !file_read_all(file, FILE_LIMIT, &text))
        return NULL;
    return text_copy(buffer_text(&text));
}

char *tracefs_read(int tracefs, const char *subsystem, const char *tracepoint, const char *file)
{
    AUTO_FREE char *path = text_format("events/%s/%s/%s", subsystem, tracepoint, file);

    return read_below(tracefs, path);
}

static bool refuse(const char *what, struct error *error)
{
    error_system(error, errno, "cannot read %s in tracefs", what);
    return is_denial(error->code) && error_remedy(error, "run as root");
}

static bool add_tracepoint(int tracefs, const char *name, event_list *found, struct error *error)
{
    AUTO_FREE char *subsystem = duplicate(name, strcspn(name, ":"));
    AUTO_FREE char *id = tracefs_read(tracefs, subsystem, strchr(name, ':') + 1, "id");

    if (!id)
        return errno == ENOENT || refuse(name, error); /* perf cannot have those of ftrace's own */

    struct event event = {
        .attr = {.type = PERF_TYPE_TRACEPOINT, .config = strtoull(id, NULL, 10)},
        .is_tracepoint = true,
        .is_kernel_only = true,
        .is_rare = true,
    };

    snprintf(event.name, sizeof(event.name), "%s", name);
    ARRAY_PUSH(found, event);
    return true;
}

static int by_name(const void *one, const void *other)
{
    return strcmp(((const struct event *)one)->name, ((const struct event *)other)->name);
}

bool tracefs_find(const char *pattern, event_list *found, struct error *error)
{
    AUTO_CLOSE int tracefs = tracefs_open(error);
    size_t first = found->count;

    if (tracefs < 0)
        return false;

    AUTO_FREE char *names = read_below(tracefs, "available_events");

    if (!names)
        return refuse("available_events", error);
    for (char *rest = names, *name; (name = strsep(&rest, "\n"));)
        if (strchr(name, ':') && text_matches(pattern, name) &&
            !add_tracepoint(tracefs, name, found, error))
            return false;
    if (found->count > first)
        array_sort(found->items + first, found->count - first, sizeof(*found->items), by_name);
    return true;
}

void tracefs_visit(void (*visit)(void *context, const char *name), void *context)
{
    AUTO_CLOSE int tracefs = tracefs_open(&(struct error){0});
    AUTO_FREE char *names = tracefs < 0 ? NULL : read_below(tracefs, "available_events");

    for (char *rest = names, *name; (name = strsep(&rest, "\n"));)
        if (*name)
            visit(context, name);
}
