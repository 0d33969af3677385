/* O_PATH handles of a target's files, and opening them on a file system that may not answer. */
#pragma once

#include "common/memory.h"

#include <sys/stat.h>

/* Its name in /proc/self/fd. */
struct descriptor_path {
    char text[32];
};

struct descriptor_path descriptor_path(int fd);

/*
 * These open a handle and read its status, or give -1. `subject` is for the message if that stalls,
 * and `key` stands for where the name is looked up.
 */
int handle_open(int folder, const char *name, int flags, uint64_t key, const char *subject,
                struct stat *status);
int handle_open_link(const char *link, const char *subject, struct stat *status);

/* A regular file that is not open for reading yet. A local one can be declared AUTO(found_file). */
struct found_file {
    int handle; /* O_PATH; -1 if nothing was found */
    struct stat status;
    bool owner_can_read;
    bool is_behind_link; /* the last name of the path was a symbolic link */
    const char *path;    /* as it was asked for, and still the caller's */
};

void found_file_auto(struct found_file *file);
/*
 * For reading; -1 on failure, and unless it starts with `magic`. If its file system could stop
 * answering, this gives only a handle, for remote_file_read(): even closing such a file can hang.
 */
int found_file_open(const struct found_file *file, const char *magic, bool *is_remote);
ssize_t remote_file_read(int handle, void *into, size_t size, uint64_t offset);

/* Follows one of the kernel's own links, such as /proc/PID/exe, which should lead to `path`. */
struct found_file file_find_in_proc(const char *link, const char *path);
