#include "proto/recording.h"

#include "common/file.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/text.h"
#include "common/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define UNWRITTEN_LIMIT (64 * MIB)
#define WRITTEN_KEPT (4 * MIB) /* for the dictionaries that the unwritten batches need */
#define WRITE_PATIENCE (500 * MILLISECOND) /* for each batch, while the reader takes anything */
#define READER_PATIENCE (5 * SECOND)

struct recording_writer {
    char *path;
    struct output_file *file;
    uint64_t size, last_batch;
    uint8_t run_id[RUN_ID_SIZE];
    struct codec *codec;

    /* For a pipe or a socket: the latest bytes, of which the first so many are written. */
    bool may_stall, is_reported;
    struct buffer recent;
    size_t written;
    int64_t stalled_since; /* or 0 */
};

bool is_recording_file(const struct existing_file *file)
{
    AUTO(buffer) struct buffer preamble = {0};

    frame_write_preamble(&preamble);
    return file->head_size >= preamble.size &&
           memcmp(file->head, preamble.bytes, preamble.size) == 0;
}

/* By its name too, since a recording that is damaged at its start can still be read. */
static enum overwrite_policy keep_recordings(const struct existing_file *file,
                                             UNUSED const char **what)
{
    return is_recording_file(file) || text_ends_with(file->path, ".vprof") ? OVERWRITE_BACK_UP
                                                                           : OVERWRITE_REFUSE;
}

static bool choose_run_id(struct recording_writer *writer, struct error *error)
{
    return file_read_random(writer->run_id, sizeof(writer->run_id)) ||
           error_system(error, errno, "cannot get random bytes for the run's id");
}

struct recording_writer *recording_writer_new(const char *path, struct error *error)
{
    static const struct output_kind kind = {"recording", keep_recordings, .is_appended = true};
    AUTO(recording_writer) struct recording_writer *writer = NEW(struct recording_writer);
    struct stat status;

    writer->path = text_copy(path);
    writer->codec = codec_new();
    if (!choose_run_id(writer, error) || !(writer->file = output_file_new(path, &kind, error)))
        return NULL;
    if (isatty(output_file_descriptor(writer->file))) {
        error_usage(error, "will not write a recording to a terminal");
        error_remedy(error, "redirect the output, or name a file with -o");
        return NULL;
    }
    writer->may_stall = fstat(output_file_descriptor(writer->file), &status) == 0 &&
                        (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
    return TAKE(writer);
}

void recording_writer_free(struct recording_writer *writer)
{
    struct error error;

    if (!writer)
        return;
    if (!recording_flush(writer, &error))
        log_error(&error);
    output_file_free(writer->file);
    codec_free(writer->codec);
    buffer_release(&writer->recent);
    free(writer->path);
    free(writer);
}

static bool explain_failure(const struct recording_writer *writer, struct error *error)
{
    error_system(error, errno, "cannot write %s", writer->path);
    if (error->code == ENOSPC || error->code == EDQUOT || error->code == EFBIG)
        return error_remedy(error, "what was written before is whole; make room, or use -o");
    return error_remedy(error, "choose another file with -o");
}

/* The descriptor is shared, so it cannot be made non-blocking. A pipe with any room takes a page.
 */
static bool write_what_fits(struct recording_writer *writer, struct error *error)
{
    struct buffer *recent = &writer->recent;
    int fd = output_file_descriptor(writer->file);
    int64_t deadline = writer->stalled_since ? 0 : clock_monotonic() + WRITE_PATIENCE;

    while (writer->written < recent->size &&
           poll(&(struct pollfd){fd, POLLOUT, 0}, 1, clock_timeout_until(deadline)) > 0) {
        size_t size = MIN(recent->size - writer->written, PIPE_BUF);

        if (!file_write_all(fd, recent->bytes + writer->written, size)) {
            writer->written = recent->size;
            return explain_failure(writer, error);
        }
        writer->written += size;
        writer->stalled_since = 0;
        deadline = deadline ?: clock_monotonic() + WRITE_PATIENCE;
    }
    if (writer->written > 2 * WRITTEN_KEPT) {
        buffer_consume(recent, writer->written - WRITTEN_KEPT);
        writer->written = WRITTEN_KEPT;
    }
    if (writer->written < recent->size && !writer->stalled_since)
        writer->stalled_since = clock_monotonic();
    return true;
}

char *recording_unsent_path(const char *folder)
{
    return text_format("%s/virtprof-unsent-%016" PRIx64 ".vprof", folder,
                       hash_number(clock_wall()));
}

/* A reader steps over the part of a frame that it may start with, and counts no batch twice. */
static bool save_recent(struct recording_writer *writer, struct error *error)
{
    static const char *const folders[] = {".", "/var/tmp", "/tmp"};
    AUTO(buffer) struct buffer preamble = {0};

    frame_write_preamble(&preamble);
    TABLE_EACH (folder, folders) {
        AUTO_FREE char *path = recording_unsent_path(*folder);
        AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

        if (fd >= 0 && file_write_all(fd, preamble.bytes, preamble.size) &&
            file_write_all(fd, writer->recent.bytes, writer->recent.size))
            return error_remedy(error, "what it did not take is in %s", path);
    }
    return false;
}

static const char *output_name(const struct recording_writer *writer)
{
    return text_equal(writer->path, "-") ? "standard output" : writer->path;
}

static bool give_up_on_reader(struct recording_writer *writer, struct error *error)
{
    error_set(error, "the reader of %s has stopped reading", output_name(writer));
    save_recent(writer, error);
    buffer_release(&writer->recent);
    writer->written = 0;
    return false;
}

static bool append(struct recording_writer *writer, const void *bytes, size_t size,
                   struct error *error)
{
    if (!writer->may_stall)
        return file_write_all(output_file_descriptor(writer->file), bytes, size) ||
               explain_failure(writer, error);
    buffer_append(&writer->recent, bytes, size);
    if (!write_what_fits(writer, error))
        return false;
    if (writer->stalled_since && clock_monotonic() - writer->stalled_since >= WAIT_REPORTED_AFTER &&
        !writer->is_reported) {
        log_warning("still waiting for the reader of %s", output_name(writer));
        writer->is_reported = true;
    }
    return writer->recent.size - writer->written <= UNWRITTEN_LIMIT ||
           give_up_on_reader(writer, error);
}

bool recording_flush(struct recording_writer *writer, struct error *error)
{
    while (writer->written < writer->recent.size) {
        struct wait wait = wait_begin(READER_PATIENCE, "the reader of %s", output_name(writer));

        if (!wait_for_descriptor(&wait, output_file_descriptor(writer->file), POLLOUT))
            return give_up_on_reader(writer, error);
        if (!write_what_fits(writer, error))
            return false;
    }
    return true;
}

bool recording_write_frames(struct recording_writer *writer, const void *frames, size_t size,
                            struct error *error)
{
    AUTO(buffer) struct buffer preamble = {0};

    if (!writer->size)
        frame_write_preamble(&preamble);
    if (!append(writer, preamble.bytes, preamble.size, error) ||
        !append(writer, frames, size, error) || !output_file_publish(writer->file, error))
        return false;
    writer->size += preamble.size + size;
    return true;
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
    return write_message(writer, &message, error) && recording_flush(writer, error) &&
           choose_run_id(writer, error);
}

uint64_t recording_size(const struct recording_writer *writer)
{
    return writer->size;
}
