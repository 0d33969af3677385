#include "proto/recording.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct recording_writer {
    char *path;
    int fd;
    bool is_regular, is_new, keep_earlier;
    uint64_t size, last_batch;
    uint8_t run_id[RUN_ID_SIZE];
    struct codec *codec;
};

static bool refuse(const struct recording_writer *writer, struct error *error)
{
    error_system(error, errno, "cannot write %s", writer->path);
    if (error->code == ENOSPC || error->code == EDQUOT || error->code == EFBIG)
        return error_remedy(error, "what was written before is whole; make room, or use -o");
    return error_remedy(error, "choose another file with -o");
}

static bool is_still_at_its_path(const struct recording_writer *writer)
{
    struct stat opened, named;

    return fstat(writer->fd, &opened) == 0 && stat(writer->path, &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

static bool open_and_lock(struct recording_writer *writer, struct error *error)
{
    struct stat status;

    writer->fd = open(writer->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    bool created = writer->fd >= 0;

    if (!created && errno == EEXIST)
        writer->fd = open(writer->path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (writer->fd < 0 || fstat(writer->fd, &status) != 0)
        return refuse(writer, error);

    writer->is_regular = S_ISREG(status.st_mode);
    /* A file system without locks fails with another errno, and is used without. */
    if (writer->is_regular &&
        ((flock(writer->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
         !is_still_at_its_path(writer))) {
        error_set(error, "cannot write %s: another virtprof is writing it", writer->path);
        return error_remedy(error, "give each run a file of its own with -o");
    }
    writer->is_new = created;
    writer->keep_earlier &= writer->is_regular && status.st_size > 0;
    return true;
}

struct recording_writer *recording_writer_new(const char *path, bool keep_earlier,
                                              struct error *error)
{
    AUTO(recording_writer) struct recording_writer *writer = NEW(struct recording_writer);

    writer->path = text_copy(path);
    writer->codec = codec_new();
    writer->fd = -1;
    if (!file_read_random(writer->run_id, sizeof(writer->run_id))) {
        error_system(error, errno, "cannot get random bytes for the run's id");
        return NULL;
    }
    if (!text_equal(path, "-")) {
        writer->keep_earlier = keep_earlier;
        return open_and_lock(writer, error) ? TAKE(writer) : NULL;
    }
    if (isatty(STDOUT_FILENO)) {
        error_usage(error, "will not write a recording to a terminal");
        error_remedy(error, "redirect the output, or name a file with -o");
        return NULL;
    }
    writer->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return TAKE(writer);
}

void recording_writer_free(struct recording_writer *writer)
{
    if (!writer)
        return;
    if (writer->is_new && !writer->size)
        unlink(writer->path);
    descriptor_auto(&writer->fd);
    codec_free(writer->codec);
    free(writer->path);
    free(writer);
}

static bool clear_the_way(struct recording_writer *writer, struct error *error)
{
    if (writer->keep_earlier) {
        AUTO_FREE char *earlier = text_format("%s.old", writer->path);

        if (rename(writer->path, earlier) != 0) {
            error_system(error, errno, "cannot keep the earlier recording as %s", earlier);
            return error_remedy(error, "choose another file with -o");
        }
        descriptor_auto(&writer->fd);
        return open_and_lock(writer, error);
    }
    if (!writer->is_regular || writer->is_new)
        return true;
    fchmod(writer->fd, 0600); /* fails on another user's file, which is then theirs to guard */
    return ftruncate(writer->fd, 0) == 0 || refuse(writer, error);
}

static bool append(struct recording_writer *writer, const void *bytes, size_t size,
                   struct error *error)
{
    if (!file_write_all(writer->fd, bytes, size))
        return refuse(writer, error);
    writer->size += size;
    return true;
}

bool recording_write_frames(struct recording_writer *writer, const void *frames, size_t size,
                            struct error *error)
{
    if (!writer->size) {
        AUTO(buffer) struct buffer preamble = {0};

        frame_write_preamble(&preamble);
        if (!clear_the_way(writer, error) || !append(writer, preamble.bytes, preamble.size, error))
            return false;
    }
    return append(writer, frames, size, error);
}

static bool write_message(struct recording_writer *writer, Virtprof__Message *message,
                          struct error *error)
{
    AUTO(buffer) struct buffer frame = {0};

    message->run_id = (ProtobufCBinaryData){sizeof(writer->run_id), writer->run_id};
    return frame_write(writer->codec, message, &frame, error) &&
           recording_write_frames(writer, frame.bytes, frame.size, error);
}

bool recording_write_batch(struct recording_writer *writer, Virtprof__Batch *batch,
                           struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    message.body_case = VIRTPROF__MESSAGE__BODY_BATCH;
    message.batch = batch;
    writer->last_batch = batch->number;
    return write_message(writer, &message, error);
}

bool recording_write_end(struct recording_writer *writer, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__End end = VIRTPROF__END__INIT;

    end.last_batch = writer->last_batch;
    message.body_case = VIRTPROF__MESSAGE__BODY_END;
    message.end = &end;
    return write_message(writer, &message, error);
}

uint64_t recording_size(const struct recording_writer *writer)
{
    return writer->size;
}
