/*
 * The file that -o names, for every command. Nothing at its path changes until it is published,
 * however the program ends, and then it is private to its owner.
 */
#pragma once

#include "common/error.h"
#include "common/memory.h"

#include <sys/stat.h>

/* A regular file that is already at the path, and is not empty. */
struct existing_file {
    const char *path;
    mode_t mode;
    const char *head; /* its first bytes, after gunzip if need be, and then a NUL */
    size_t head_size;
};

enum overwrite_policy {
    OVERWRITE_REFUSE,
    OVERWRITE_BACK_UP, /* as PATH.old, and any PATH.old as PATH.old.N */
    OVERWRITE_REPLACE,
};

struct output_kind {
    const char *name; /* as in "a report" */
    /* With OVERWRITE_REFUSE it may set `what`, as in "which is a recording". */
    enum overwrite_policy (*policy)(const struct existing_file *file, const char **what);
    bool
        is_appended; /* it is published early and goes on growing, so one run writes it at a time */
};

struct output_file;

/* "-" is standard output. Pipes and devices are written directly. */
struct output_file *output_file_new(const char *path, const struct output_kind *kind,
                                    struct error *error);
void output_file_free(struct output_file *file);
DEFINE_AUTO(output_file)

/* The same before and after publishing. It belongs to the file. */
int output_file_descriptor(const struct output_file *file);
/* Puts what has been written at the path, in one step. Later writes add to it there. */
bool output_file_publish(struct output_file *file, struct error *error);
