/* The stream in a file. */
#pragma once

#include "proto/frame.h"

#define RECORDING_DEFAULT_PATH "virtprof.vprof"

/*
 * Writing. The file is private to its owner, and is locked against other runs from the start, but
 * what it held stays until the first write. If there never is one, the path is left as it was.
 */
struct recording_writer;

/* With `keep_earlier`, the first write moves what was there to PATH.old. "-" is standard output. */
struct recording_writer *recording_writer_new(const char *path, bool keep_earlier,
                                              struct error *error);
void recording_writer_free(struct recording_writer *writer);
DEFINE_AUTO(recording_writer)

/* Appends whole frames, after a preamble if they are the first. */
bool recording_write_frames(struct recording_writer *writer, const void *frames, size_t size,
                            struct error *error);
/* These two write a run under a random id of the writer's. */
bool recording_write_batch(struct recording_writer *writer, Virtprof__Batch *batch,
                           struct error *error);
bool recording_write_end(struct recording_writer *writer, struct error *error);
uint64_t recording_size(const struct recording_writer *writer);

/* Reading. Damage is stepped over, and told through `damage` when the file has been read. */
struct recording_damage {
    uint64_t noise_bytes; /* that belonged to no intact frame */
    bool is_cut;          /* the file stops inside a frame */
};

/* The message lasts until this returns. A failure ends the reading. */
typedef bool message_reader(void *context, Virtprof__Message *message, struct error *error);

/* "-" is standard input. A file that is no recording is an error, which says what it is. */
bool recording_read(const char *path, message_reader *take, void *context,
                    struct recording_damage *damage, struct error *error);
