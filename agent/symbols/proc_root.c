#include "agent/symbols/proc_root.h"

#include "common/task.h"
#include "common/text.h"

#include <inttypes.h>

#define MAX_THREADS_TRIED 8

struct proc_root proc_root_like(const struct proc_root *like, pid_t pid)
{
    return (struct proc_root){like->views, pid, pid, pid, target_fs_retain(like->view)};
}

void proc_root_release(struct proc_root *proc_root)
{
    target_fs_release(TAKE(proc_root->view));
}

static bool look_through(struct proc_root *proc_root, pid_t tid)
{
    struct target_fs *view = target_fs_of(proc_root->views, tid, &proc_root->inner_pid);

    if (!view)
        return false;
    target_fs_release(proc_root->view);
    proc_root->view = view;
    proc_root->tid = tid;
    return true;
}

bool proc_root_open(struct proc_root *proc_root)
{
    AUTO(array) pid_list tids = {0};

    if (!proc_root->pid)
        return false;
    if (look_through(proc_root, proc_root->pid))
        return true;
    /* A main thread that has exited has no root and no mappings any more. */
    task_list_threads(proc_root->pid, &tids);
    for (size_t i = 0; i < MIN(tids.count, MAX_THREADS_TRIED); i++)
        if (tids.items[i] != proc_root->pid && look_through(proc_root, tids.items[i]))
            return true;
    return false;
}

/*
 * On overlayfs and btrfs, stat() gives another device than the mapping does, and overlayfs may
 * use the inode number's high bits. A likeness is not proof, so then the owner needs the right.
 */
static bool is_mapped(const struct found_file *file, const struct mapping *mapping)
{
    if (file->handle < 0)
        return false;
    if (file->status.st_dev == mapping->device && file->status.st_ino == mapping->inode)
        return true;
    return file->owner_can_read &&
           (!mapping->inode || (uint32_t)file->status.st_ino == (uint32_t)mapping->inode);
}

static bool keep_if_mapped(struct found_file *found, struct found_file candidate,
                           const struct mapping *mapping)
{
    if (!is_mapped(&candidate, mapping)) {
        found_file_auto(&candidate);
        return false;
    }
    *found = candidate;
    return true;
}

/* The kernel's own links lead also to deleted files. Only root may follow those of map_files. */
static bool find_by_link(pid_t tid, const struct mapping *mapping, struct found_file *found)
{
    AUTO_FREE char *range =
        text_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, mapping->start, mapping->end);
    AUTO_FREE char *program = text_format("/proc/%d/exe", tid);

    return mapping->inode && (keep_if_mapped(found, file_find_in_proc(range), mapping) ||
                              keep_if_mapped(found, file_find_in_proc(program), mapping));
}

/* For a process that went before it was seen, and for a chroot, whose paths /proc gives as ours. */
static void find_in_any_view(struct target_fs_table *views, const struct mapping *mapping,
                             struct found_file *found)
{
    struct target_fs *own = target_fs_of_anyone(views);

    if (!keep_if_mapped(found, target_fs_find(own, mapping->path), mapping) && mapping->inode)
        for (struct target_fs *view = NULL; (view = target_fs_table_next(views, view));)
            if (view != own && keep_if_mapped(found, target_fs_find(view, mapping->path), mapping))
                break;
    target_fs_release(own);
}

struct found_file proc_root_find_mapped(struct proc_root *proc_root, const struct mapping *mapping)
{
    struct found_file found = {.handle = -1};

    if (!(proc_root_open(proc_root) && find_by_link(proc_root->tid, mapping, &found)) &&
        !keep_if_mapped(&found, target_fs_find(proc_root->view, mapping->path), mapping))
        find_in_any_view(proc_root->views, mapping, &found);
    return found;
}
