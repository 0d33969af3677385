/* The stream in a file. */
#pragma once

#include "common/output_file.h"
#include "proto/framing.h"

#define RECORDING_DEFAULT_PATH "virtprof.vprof"

bool is_recording_file(const struct existing_file *file);

/*
 * Writing. The file appears with the first write, which moves an earlier recording to PATH.old.
 * A path that holds anything else, or that another run is writing, is refused.
 */
struct recording_writer;

/* "-" is standard output. */
struct recording_writer *recording_writer_new(const char *path, struct error *error);
void recording_writer_free(struct recording_writer *writer);
DEFINE_AUTO(recording_writer)

/* Appends whole frames, after a preamble if they are the first. */
bool recording_write_frames(struct recording_writer *writer, const void *frames, size_t size,
                            struct error *error);
/* These two write a run under a random id of the writer's. */
bool recording_write_batch(struct recording_writer *writer, Virtprof__Batch *batch,
                           struct error *error);
bool recording_write_end(struct recording_writer *writer, struct error *error);
/*
 * Writes to a pipe never wait: what it has no room for is kept. This waits until all is taken. If
 * the reader has stopped, it fails, having saved the rest in a file. recording_write_end() calls
 * it.
 */
bool recording_flush(struct recording_writer *writer, struct error *error);
/* A new name in `folder` for samples that could not be delivered. Nobody can guess it. */
char *recording_unsent_path(const char *folder);
uint64_t recording_size(const struct recording_writer *writer);

/* Reading. Damage is stepped over, and told through `damage` when the file has been read. */
struct recording_damage {
    uint64_t noise_bytes; /* that belonged to no intact frame */
    bool is_truncated;    /* the file stops inside a frame */
};

#define RECORDING_FORMATS_REMEDY \
    "give a file from 'virtprof record', or pprof, folded stacks, perf script's text or perf.data"

/* Where a recording is. For a file, only the path is set. */
struct recording_source {
    const char *path; /* "-" is standard input */
    bool is_held;     /* the file has been read, and the recording is in memory */
    struct buffer held;
    bool has_rest; /* only its start is, and the rest can be read once from a pipe */
    int rest_fd;
};

void recording_source_release(struct recording_source *source);
#define recording_source_auto recording_source_release
/* For messages. */
const char *recording_source_name(const struct recording_source *source);
/* A descriptor for that path, or -1. */
int recording_open(const char *path, struct error *error);

/* The message lasts until this returns. A failure ends the reading. */
typedef bool message_reader(void *context, Virtprof__Message *message, struct error *error);

/* A long reading shows its progress on a terminal. */
bool recording_read(const struct recording_source *source, message_reader *take, void *context,
                    struct recording_damage *damage, struct error *error);
/* The same from a descriptor, which `name` describes. */
bool recording_read_from(int fd, const char *name, message_reader *take, void *context,
                         struct recording_damage *damage, struct error *error);
