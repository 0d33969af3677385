/*
 * The file system as one process sees it: from its root, with its owner's rights.
 *
 * The agent may be root, and the paths come from the target. So they are walked one name at a
 * time, links are followed only inside that root, and nothing is opened before it is known to be
 * a regular file.
 */
#pragma once

#include "common/memory.h"

#include <sys/queue.h>
#include <sys/stat.h>

struct file_view;

/* The views in use, so that processes that see the same share one. It starts as all zeros. */
struct file_views {
    LIST_HEAD(, file_view) all;
    size_t count;
};

/* A new reference, or NULL if the thread has gone. `inner_pid` is its PID as it sees it. */
struct file_view *file_view_of(struct file_views *views, pid_t tid, pid_t *inner_pid);
/* A new reference to our own root, with the rights that everyone has. */
struct file_view *file_view_of_anyone(struct file_views *views);
/* These two take NULL. */
struct file_view *file_view_retain(struct file_view *view);
void file_view_release(struct file_view *view);

/* The first view if `after` is NULL. Not a new reference. */
struct file_view *file_views_next(const struct file_views *views, const struct file_view *after);

uid_t file_view_owner(const struct file_view *view);

/* A regular file that is not open for reading yet. A local one can be declared AUTO(found_file). */
struct found_file {
    int handle; /* O_PATH; -1 if nothing was found */
    struct stat status;
    bool owner_can_read;
    bool is_behind_link; /* the last name of the path was a symbolic link */
};

void found_file_auto(struct found_file *file);
/* For reading; -1 on failure. */
int found_file_open(const struct found_file *file);

struct found_file file_view_find(const struct file_view *view, const char *path);
/* Follows one of the kernel's own links, such as /proc/PID/exe. */
struct found_file file_find_in_proc(const char *link);
/* Quicker than finding, but links may lead out of the root: only for noticing a change. */
bool file_view_peek(const struct file_view *view, const char *path, struct stat *status);
