/* What the two kinds of file in which a JIT describes its code have in common. */
#pragma once

#include "agent/broker/target_file.h"
#include "agent/elf/eh_frame.h"
#include "common/buffer.h"

#define JIT_NAME_LIMIT (64 * KIB)

/* Reads a file that grows, and is now and then written anew. */
struct jit_reader {
    struct target_file file;
    uint64_t size, tail_hash; /* the hash tells a rewritten file from one that grew */
    uint64_t base;            /* added to an offset, it gives a place that no earlier content had */
    int64_t written_at;

    uint64_t at, end;
    struct buffer window;
    uint64_t window_at;
    struct buffer head; /* the header, in a format that has one */
};

/* Since it was opened. */
bool jit_reader_has_changed(const struct jit_reader *reader);
/* Takes `opened`. False unless it is the file from before, with nothing changed but its end. */
bool jit_reader_reopen(struct jit_reader *reader, struct target_file opened);
/* `size` bytes or more from `offset`, or all that comes before the end. Until the next call. */
struct cursor jit_reader_peek(struct jit_reader *reader, uint64_t offset, size_t size);

/* That some code has come to an address. */
struct jit_record {
    uint64_t offset; /* in the file */
    uint64_t start, size;
    int64_t time;       /* on the JIT's monotonic clock; 0 if it is not known */
    struct cursor name; /* until the next peek; empty for a move */
    uint64_t moved_from;
    uint64_t code_offset; /* of its copy of the code, in the file; 0 if it has none */
};

struct jit_line {
    uint64_t start;
    uint32_t line;
    uint32_t file; /* an offset in `files` */
};

struct jit_function {
    struct range code;
    uint64_t code_offset; /* as in its record */
    char *name;
    ARRAY(struct jit_line) lines; /* in order */
    struct buffer files;
    struct eh_frame *eh_frame; /* or NULL */
};

void jit_function_free(struct jit_function *function);
size_t jit_function_memory(const struct jit_function *function);

struct jit_format {
    enum broker_request request;
    /* False if no whole record is left. The reader then stays where the next will begin. */
    bool (*next)(struct jit_reader *reader, struct jit_record *record);
    /* Moves to the first record that starts at or after its place. NULL if none can be told. */
    void (*resync)(struct jit_reader *reader);
    /* Adds the lines and the unwind table. NULL if the format has neither. */
    void (*add_details)(struct jit_reader *reader, uint64_t offset, struct jit_function *function);
};

extern const struct jit_format perf_map_format, jitdump_format;

/* Whether it is a jit-PID.dump, and of which PID. */
bool jitdump_is_at(const char *path, pid_t *pid);
