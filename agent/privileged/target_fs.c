#include "agent/privileged/target_fs.h"

#include "agent/privileged/blocking.h"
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
    uint32_t number;
    struct fs_credentials credentials;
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

static bool read_owner(pid_t tid, struct fs_credentials *credentials, pid_t *inner_pid)
{
    AUTO_FREE char *status = task_read_fields(tid);
    uint32_t users[2], groups[2], pids[33];

    if (!status || read_numbers(status, "Uid", users, 2) != 2 ||
        read_numbers(status, "Gid", groups, 2) != 2)
        return false;

    /* Of the real and the effective owner, the one who is not root. */
    size_t which = users[0] == 0;
    size_t depth = read_numbers(status, "NStgid", pids, LENGTH(pids));

    credentials->user = users[which];
    credentials->groups[0] = groups[which];
    credentials->group_count =
        1 + read_numbers(status, "Groups", credentials->groups + 1, MAX_GROUPS - 1);
    if (depth > 0)
        *inner_pid = pids[depth - 1];
    return true;
}

static struct target_fs *share(struct target_fs_table *views, struct fs_credentials credentials,
                               const char *root_path)
{
    struct stat status;
    AUTO_CLOSE int root = handle_open_link(root_path, root_path, &status);
    struct target_fs *view;

    if (root < 0)
        return NULL;
    credentials.root_device = status.st_dev;
    credentials.root_inode = status.st_ino;
    for (view = LIST_FIRST(&views->all); view; view = LIST_NEXT(view, link))
        if (view->root >= 0 && memcmp(&view->credentials, &credentials, sizeof(credentials)) == 0)
            return target_fs_retain(view);

    view = NEW(struct target_fs);
    *view = (struct target_fs){.views = views, .references = 1, .credentials = credentials};
    view->number = ++views->last_number;
    view->root = views->count < MAX_HELD_ROOTS ? take_descriptor(&root) : -1;
    snprintf(view->root_path, sizeof(view->root_path), "%s", root_path);
    views->count += view->root >= 0;
    LIST_INSERT_HEAD(&views->all, view, link);
    return view;
}

struct target_fs *target_fs_of(struct target_fs_table *views, pid_t tid, pid_t *inner_pid)
{
    struct fs_credentials credentials = {0};
    struct stat namespace;
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/ns/mnt", tid);

    AUTO_CLOSE int handle = handle_open_link(path, path, &namespace);

    if (handle < 0 || !read_owner(tid, &credentials, inner_pid))
        return NULL;
    credentials.namespace = namespace.st_ino;
    snprintf(path, sizeof(path), "/proc/%d/root", tid);
    return share(views, credentials, path);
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

uint32_t target_fs_number(const struct target_fs *view)
{
    return view->number;
}

uid_t target_fs_owner(const struct target_fs *view)
{
    return view->credentials.user;
}

static int open_root(const struct target_fs *view, const char *subject, struct stat *status)
{
    const char *link = view->root >= 0 ? NULL : view->root_path;
    AUTO_CLOSE int root =
        handle_open_link(link ?: descriptor_path(view->root).text, subject, status);

    /* The PID may be another process's by now. */
    if (root < 0 || status->st_dev != view->credentials.root_device ||
        status->st_ino != view->credentials.root_inode)
        return -1;
    return take_descriptor(&root);
}

static bool may_have_acl(int handle, const struct stat *file, const char *subject)
{
    if (!blocking_begin(file->st_dev, subject))
        return true;

    bool has_one = getxattr(descriptor_path(handle).text, "system.posix_acl_access", NULL, 0) > 0;

    blocking_end();
    return has_one;
}

/* `right` is S_IROTH or S_IXOTH. */
static bool permits(const struct fs_credentials *who, int handle, const struct stat *file,
                    mode_t right, const char *subject)
{
    if (who->user == 0)
        return true;
    if (who->user == file->st_uid)
        return file->st_mode & right << 6;
    /* An access control list can refuse what the mode seems to grant. */
    if (may_have_acl(handle, file, subject))
        return false;
    for (size_t i = 0; i < who->group_count; i++)
        if (who->groups[i] == file->st_gid)
            return file->st_mode & right << 3;
    return file->st_mode & right;
}

/* The path that `path` means, given that its name from `name` to `rest` is "..". */
static char *go_up(const char *path, const char *name, const char *rest)
{
    int kept = name - path;

    while (kept > 0 && path[kept - 1] == '/')
        kept--;
    while (kept > 0 && path[kept - 1] != '/')
        kept--;
    return text_format("%.*s%s", kept, path, rest);
}

/* The same for a name that is a link. */
static char *follow(const char *path, const char *name, const char *rest, int link, dev_t device)
{
    char target[PATH_MAX];

    if (!blocking_begin(device, path))
        return NULL;

    ssize_t size = readlinkat(link, "", target, sizeof(target));

    blocking_end();
    if (size <= 0 || strlen(path) > PATH_MAX)
        return NULL;
    return text_format("%.*s%.*s%s", target[0] == '/' ? 0 : (int)(name - path), path, (int)size,
                       target, rest);
}

/* Walks down from the root. Anything else ends the walk, with the path to try instead. */
static char *walk(const struct target_fs *view, const char *path, struct found_file *found)
{
    const struct fs_credentials *owner = &view->credentials;
    struct stat status;
    AUTO_CLOSE int at = open_root(view, path, &status);

    if (at < 0)
        return NULL;
    for (const char *name = path, *rest; *(name += strspn(name, "/")); name = rest) {
        rest = strchrnul(name, '/');

        AUTO_FREE char *word = duplicate(name, rest - name);

        found->owner_can_read &= permits(owner, at, &status, S_IXOTH, path);
        if (text_equal(word, "."))
            return text_format("%.*s%s", (int)(name - path), path, rest);
        if (text_equal(word, ".."))
            return go_up(path, name, rest);

        AUTO_CLOSE int parent = at;

        at = handle_open(parent, word, O_NOFOLLOW, status.st_dev, path, &status);
        if (at < 0)
            return NULL;
        if (S_ISLNK(status.st_mode)) {
            found->is_behind_link |= !*rest;
            return follow(path, name, rest, at, status.st_dev);
        }
    }
    if (S_ISREG(status.st_mode)) {
        found->owner_can_read &= permits(owner, at, &status, S_IROTH, path);
        found->handle = take_descriptor(&at);
        found->status = status;
    }
    return NULL;
}

struct found_file target_fs_find(const struct target_fs *view, const char *path)
{
    struct found_file found = {.handle = -1, .owner_can_read = true, .path = path};
    AUTO_FREE char *next = view ? text_copy(path) : NULL;

    for (int turn = 0; next && turn < MAX_LINKS; turn++) {
        AUTO_FREE char *tried = next;

        next = walk(view, tried, &found);
    }
    found.owner_can_read &= found.handle >= 0;
    return found;
}

/* Only its own root stops a process that goes up, and we have another. */
struct found_file target_fs_find_outside(const struct target_fs *view, const char *path)
{
    struct stat status, above;
    AUTO_CLOSE int top = view ? open_root(view, path, &status) : -1;
    int height = 0;

    for (; top >= 0 && height < MAX_LINKS; height++, status = above) {
        AUTO_CLOSE int below = top;

        top = handle_open(below, "..", 0, status.st_dev, path, &above);
        if (top < 0 || (above.st_dev == status.st_dev && above.st_ino == status.st_ino))
            break;
    }
    if (top < 0 || height == 0)
        return target_fs_find(NULL, path);

    struct target_fs outside = {.credentials = view->credentials, .root = top};

    outside.credentials.root_device = status.st_dev;
    outside.credentials.root_inode = status.st_ino;
    return target_fs_find(&outside, path);
}
