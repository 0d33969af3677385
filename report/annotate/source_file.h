/*
 * Reads source files. Their paths come from guests and debug files, so nothing else can be read
 * through here: the file that a path leads to must be regular, text, and named or marked as source.
 */
#pragma once

#include "common/array.h"
#include "common/error.h"

struct source_file {
    char *path; /* with its links resolved */
    int64_t modified;
    uint8_t md5[16];
    char *text;
    ARRAY(const char *) lines; /* line 1 is first */
};

/* With a `folder`, the file must lie within that. The code is ENOENT if there is none. */
struct source_file *source_file_read(const char *path, const char *folder, struct error *error);
/* For one that debuginfod gave, whose name tells nothing. */
struct source_file *source_file_read_fetched(const char *path, struct error *error);
/* The file in `folder` whose path ends most like `path`. It fails if two do so equally. */
struct source_file *source_file_find(const char *path, const char *folder, struct error *error);
void source_file_free(struct source_file *file);
DEFINE_AUTO(source_file)

/* Both must have their links resolved. */
bool path_is_within(const char *path, const char *folder);
