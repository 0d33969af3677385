#include "agent/elf/target_fs.h"

#include "common/file.h"
#include "common/task.h"
#include "common/text.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Each is a descriptor. Further ones last only as their process does. */
#define MAX_HELD_ROOTS 128
#define MAX_GROUPS 32
#define MAX_LINKS 40
#define NO_ONE ((uid_t)-1)

/* What makes two views the same. It has no padding. */
struct fs_credentials {
    uint64_t namespace, root_device, root_inode;
    uint32_t user, group_count, groups[MAX_GROUPS];
};

struct target_fs {
    LIST_ENTRY(target_fs) link;
    struct target_fs_table *views;
    size_t references;
    struct fs_credentials fs_credentials;
    int root; /* -1 beyond the cap */
    char root_path[32];
};

/* The numbers on one line of /proc/PID/status. Returns how many were kept. */
static size_t read_numbers(const char *status, const char *key, uint32_t *numbers, size_t most)
{
    size_t count = 0;

    for (const char *at = task_field(status, key); count < most; count++) {
        char *end;

        at += strspn(at, " \t");
        if (*at < '0' || *at > '9')
            break;
        numbers[count] = strtoul(at, &end, 10);
        at = end;
    }
    return count;
}

static bool read_owner(pid_t tid, struct fs_credentials *fs_credentials, pid_t *inner_pid)
{
    AUTO_FREE char *status = task_read_fields(tid);
    uint32_t users[2], groups[2], pids[33];

    if (!status || read_numbers(status, "Uid", users, 2) != 2 ||
        read_numbers(status, "Gid", groups, 2) != 2)
        return false;

    /* Of the real and the effective owner, the one who is not root. */
    size_t which = users[0] == 0;
    size_t depth = read_numbers(status, "NStgid", pids, LENGTH(pids));

    fs_credentials->user = users[which];
    fs_credentials->groups[0] = groups[which];
    fs_credentials->group_count =
        1 + read_numbers(status, "Groups", fs_credentials->groups + 1, MAX_GROUPS - 1);
    if (depth > 0)
        *inner_pid = pids[depth - 1];
    return true;
}

static struct target_fs *share(struct target_fs_table *views, struct fs_credentials fs_credentials,
                               const char *root_path)
{
    AUTO_CLOSE int root = open(root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct target_fs *view;
    struct stat status;

    if (root < 0 || fstat(root, &status) < 0)
        return NULL;
    fs_credentials.root_device = status.st_dev;
    fs_credentials.root_inode = status.st_ino;
    for (view = LIST_FIRST(&views->all); view; view = LIST_NEXT(view, link))
        if (view->root >= 0 &&
            memcmp(&view->fs_credentials, &fs_credentials, sizeof(fs_credentials)) == 0)
            return target_fs_retain(view);

    view = NEW(struct target_fs);
    *view = (struct target_fs){.views = views, .references = 1, .fs_credentials = fs_credentials};
    view->root = views->count < MAX_HELD_ROOTS ? take_descriptor(&root) : -1;
    snprintf(view->root_path, sizeof(view->root_path), "%s", root_path);
    views->count += view->root >= 0;
    LIST_INSERT_HEAD(&views->all, view, link);
    return view;
}

struct target_fs *target_fs_of(struct target_fs_table *views, pid_t tid, pid_t *inner_pid)
{
    struct fs_credentials fs_credentials = {0};
    struct stat namespace;
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/ns/mnt", tid);
    if (stat(path, &namespace) < 0 || !read_owner(tid, &fs_credentials, inner_pid))
        return NULL;
    fs_credentials.namespace = namespace.st_ino;
    snprintf(path, sizeof(path), "/proc/%d/root", tid);
    return share(views, fs_credentials, path);
}

struct target_fs *target_fs_of_anyone(struct target_fs_table *views)
{
    return share(views, (struct fs_credentials){.user = NO_ONE}, "/");
}

struct target_fs *target_fs_retain(struct target_fs *view)
{
    if (view)
        view->references++;
    return view;
}

void target_fs_release(struct target_fs *view)
{
    if (!view || --view->references > 0)
        return;
    view->views->count -= view->root >= 0;
    descriptor_auto(&view->root);
    LIST_REMOVE(view, link);
    free(view);
}

struct target_fs *target_fs_table_next(const struct target_fs_table *views,
                                       const struct target_fs *after)
{
    return after ? LIST_NEXT(after, link) : LIST_FIRST(&views->all);
}

uid_t target_fs_owner(const struct target_fs *view)
{
    return view->fs_credentials.user;
}

static int open_root(const struct target_fs *view)
{
    if (view->root >= 0)
        return fcntl(view->root, F_DUPFD_CLOEXEC, 0);

    AUTO_CLOSE int root = open(view->root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    /* The PID may be another process's by now. */
    if (root < 0 || fstat(root, &status) < 0 || status.st_dev != view->fs_credentials.root_device ||
        status.st_ino != view->fs_credentials.root_inode)
        return -1;
    return take_descriptor(&root);
}

struct descriptor_path {
    char text[32];
};

static struct descriptor_path path_of(int fd)
{
    struct descriptor_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* `right` is S_IROTH or S_IXOTH. */
static bool permits(const struct fs_credentials *who, int handle, const struct stat *file,
                    mode_t right)
{
    if (who->user == 0)
        return true;
    if (who->user == file->st_uid)
        return file->st_mode & right << 6;
    /* An access control list can refuse what the mode seems to grant. */
    if (getxattr(path_of(handle).text, "system.posix_acl_access", NULL, 0) > 0)
        return false;
    for (size_t i = 0; i < who->group_count; i++)
        if (who->groups[i] == file->st_gid)
            return file->st_mode & right << 3;
    return file->st_mode & right;
}

/* The path that `path` means, given that its name from `name` to `rest` is ".." or a link. */
static char *rewrite(const char *path, const char *name, const char *rest, int link)
{
    char target[PATH_MAX];
    int kept = name - path;

    if (link < 0) {
        while (kept > 0 && path[kept - 1] == '/')
            kept--;
        while (kept > 0 && path[kept - 1] != '/')
            kept--;
        return text_format("%.*s%s", kept, path, rest);
    }

    ssize_t size = readlinkat(link, "", target, sizeof(target));

    if (size <= 0 || strlen(path) > PATH_MAX)
        return NULL;
    return text_format("%.*s%.*s%s", target[0] == '/' ? 0 : kept, path, (int)size, target, rest);
}

/* Walks down from the root. Anything else ends the walk, with the path to try instead. */
static char *walk(const struct target_fs *view, const char *path, struct found_file *found)
{
    AUTO_CLOSE int at = open_root(view);
    struct stat status;

    if (at < 0 || fstat(at, &status) < 0)
        return NULL;
    for (const char *name = path, *rest; *(name += strspn(name, "/")); name = rest) {
        rest = strchrnul(name, '/');

        AUTO_FREE char *word = duplicate(name, rest - name);

        found->owner_can_read &= permits(&view->fs_credentials, at, &status, S_IXOTH);
        if (text_equal(word, "."))
            return text_format("%.*s%s", (int)(name - path), path, rest);
        if (text_equal(word, ".."))
            return rewrite(path, name, rest, -1);

        AUTO_CLOSE int parent = at;

        at = openat(parent, word, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (at < 0 || fstat(at, &status) < 0)
            return NULL;
        if (S_ISLNK(status.st_mode)) {
            found->is_behind_link |= !*rest;
            return rewrite(path, name, rest, at);
        }
    }
    if (S_ISREG(status.st_mode)) {
        found->owner_can_read &= permits(&view->fs_credentials, at, &status, S_IROTH);
        found->handle = take_descriptor(&at);
        found->status = status;
    }
    return NULL;
}

struct found_file target_fs_find(const struct target_fs *view, const char *path)
{
    struct found_file found = {.handle = -1, .owner_can_read = true};
    AUTO_FREE char *next = view ? text_copy(path) : NULL;

    for (int turn = 0; next && turn < MAX_LINKS; turn++) {
        AUTO_FREE char *tried = next;

        next = walk(view, tried, &found);
    }
    found.owner_can_read &= found.handle >= 0;
    return found;
}

struct found_file file_find_in_proc(const char *link)
{
    AUTO_CLOSE int handle = open(link, O_PATH | O_CLOEXEC);
    struct found_file found = {.handle = -1};

    if (handle >= 0 && fstat(handle, &found.status) == 0 && S_ISREG(found.status.st_mode)) {
        found.handle = take_descriptor(&handle);
        found.owner_can_read = true; /* it has the file mapped */
    }
    return found;
}

bool target_fs_peek(const struct target_fs *view, const char *path, struct stat *status)
{
    return view && view->root >= 0 &&
           fstatat(view->root, path + strspn(path, "/"), status,
                   AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0;
}

void found_file_auto(struct found_file *file)
{
    descriptor_auto(&file->handle);
}

int found_file_open(const struct found_file *file)
{
    /* Without O_NONBLOCK, a lease on the file would hold us up. */
    return file->handle < 0 ? -1
                            : open(path_of(file->handle).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}
