/* Whole reads and writes. On failure these leave the cause in errno, for the caller to word. */
#pragma once

#include "common/buffer.h"

/* Appends what is left of `fd`. More than `limit` bytes is EFBIG. */
bool file_read_all(int fd, size_t limit, struct buffer *into);
bool file_write_all(int fd, const void *bytes, size_t size);

enum file_part {
    FILE_CONTENTS,
    FILE_REGULAR, /* the contents, for a path that a user controls: no device is opened */
    FILE_LINK,    /* where a symbolic link points */
    FILE_NAMES,   /* in a folder, each with a NUL after it */
};

/* Appends up to `limit` bytes of that part of what `path` names. No FIFO blocks it. */
typedef bool file_reader(const char *path, enum file_part part, size_t limit, struct buffer *into);

file_reader file_read_directly;
/* This, and all that follows, reads directly unless the process has set another reader. */
file_reader file_read;
void file_set_reader(file_reader *reader);

/* A file of up to `limit` bytes as a string that the caller owns, or NULL. */
char *file_read_text(size_t limit, const char *path_format, ...) PRINTF_LIKE(2, 3);
/* A file that holds one decimal number, as sysctls do; `otherwise` if it does not. */
int64_t file_read_number(int64_t otherwise, const char *path);
/* Where a symbolic link points, as a string that the caller owns, or NULL. */
char *file_read_link(const char *path_format, ...) PRINTF_LIKE(1, 2);

/* Up to 256 bytes from the kernel's generator. */
bool file_read_random(void *bytes, size_t size);
