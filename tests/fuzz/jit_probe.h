/* Reads a JIT's file when half of it is written and again when all is, and asks all about it. */
#pragma once

#include "agent/symbols/jit_file.h"
#include "common/file.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

static inline void append_and_ask(struct jit_file *file, int fd, const uint8_t *bytes, size_t size)
{
    struct target_file opened = {.fd = dup(fd)};
    struct frame_entry entry;
    struct jit_hit hit;

    require(file_write_all(fd, bytes, size) && fstat(fd, &opened.status) == 0);
    jit_file_read(file, opened, INT64_MAX);
    for (uint64_t address = 0; address < 0x4000; address += 0x100) {
        if (!jit_file_find(file, address, INT64_MAX, &hit))
            continue;

        const struct jit_function *function = jit_file_function(file, hit.place);

        require(function && strlen(function->name) <= 2 * JIT_NAME_LIMIT);
        ARRAY_EACH (line, &function->lines)
            require(line->file < function->files.size);
        if (eh_frame_find(function->eh_frame, address, &entry))
            require(range_holds(entry.code, address));
    }
}

/* Takes the file. */
static inline void probe_jit_file(struct jit_file *file, const uint8_t *bytes, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("jit", 0);

    append_and_ask(file, fd, bytes, size / 2);
    append_and_ask(file, fd, bytes + size / 2, size - size / 2);
    jit_file_free(file);
}
