#include "agent/symbols/proc_root.h"

#include "common/task.h"
#include "common/text.h"

#include <inttypes.h>

#define MAX_THREADS_TRIED 8

struct viewpoint viewpoint_like(const struct viewpoint *like, pid_t pid)
{
    return (struct viewpoint){like->views, pid, pid, pid, file_view_retain(like->view)};
}

void viewpoint_release(struct viewpoint *viewpoint)
{
    file_view_release(TAKE(viewpoint->view));
}

static bool look_through(struct viewpoint *viewpoint, pid_t tid)
{
    struct file_view *view = file_view_of(viewpoint->views, tid, &viewpoint->inner_pid);

    if (!view)
        return false;
    file_view_release(viewpoint->view);
    viewpoint->view = view;
    viewpoint->tid = tid;
    return true;
}

bool viewpoint_look(struct viewpoint *viewpoint)
{
    AUTO(array) pid_list tids = {0};

    if (!viewpoint->pid)
        return false;
    if (look_through(viewpoint, viewpoint->pid))
        return true;
    /* A main thread that has exited has no root and no mappings any more. */
    task_list_threads(viewpoint->pid, &tids);
    for (size_t i = 0; i < MIN(tids.count, MAX_THREADS_TRIED); i++)
        if (tids.items[i] != viewpoint->pid && look_through(viewpoint, tids.items[i]))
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
static void find_in_any_view(struct file_views *views, const struct mapping *mapping,
                             struct found_file *found)
{
    struct file_view *own = file_view_of_anyone(views);

    if (!keep_if_mapped(found, file_view_find(own, mapping->path), mapping) && mapping->inode)
        for (struct file_view *view = NULL; (view = file_views_next(views, view));)
            if (view != own && keep_if_mapped(found, file_view_find(view, mapping->path), mapping))
                break;
    file_view_release(own);
}

struct found_file viewpoint_find_mapped(struct viewpoint *viewpoint, const struct mapping *mapping)
{
    struct found_file found = {.handle = -1};

    if (!(viewpoint_look(viewpoint) && find_by_link(viewpoint->tid, mapping, &found)) &&
        !keep_if_mapped(&found, file_view_find(viewpoint->view, mapping->path), mapping))
        find_in_any_view(viewpoint->views, mapping, &found);
    return found;
}
