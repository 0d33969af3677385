#include "proto/recording.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct recording_writer {
    char *path;
    struct output_file *file;
    uint64_t size, last_batch;
    uint8_t run_id[RUN_ID_SIZE];
    struct codec *codec;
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

struct recording_writer *recording_writer_new(const char *path, UNUSED bool keep_earlier,
                                              struct error *error)
{
    static const struct output_kind kind = {"recording", keep_recordings, .is_appended = true};
    AUTO(recording_writer) struct recording_writer *writer = NEW(struct recording_writer);

    writer->path = text_copy(path);
    writer->codec = codec_new();
    if (!file_read_random(writer->run_id, sizeof(writer->run_id))) {
        error_system(error, errno, "cannot get random bytes for the run's id");
        return NULL;
    }
    if (!(writer->file = output_file_new(path, &kind, error)))
        return NULL;
    if (isatty(output_file_descriptor(writer->file))) {
        error_usage(error, "will not write a recording to a terminal");
        error_remedy(error, "redirect the output, or name a file with -o");
        return NULL;
    }
    return TAKE(writer);
}

void recording_writer_free(struct recording_writer *writer)
{
    if (!writer)
        return;
    output_file_free(writer->file);
    codec_free(writer->codec);
    free(writer->path);
    free(writer);
}

static bool append(struct recording_writer *writer, const void *bytes, size_t size,
                   struct error *error)
{
    if (file_write_all(output_file_descriptor(writer->file), bytes, size))
        return true;
    error_system(error, errno, "cannot write %s", writer->path);
    if (error->code == ENOSPC || error->code == EDQUOT || error->code == EFBIG)
        return error_remedy(error, "what was written before is whole; make room, or use -o");
    return error_remedy(error, "choose another file with -o");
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
    return write_message(writer, &message, error);
}

uint64_t recording_size(const struct recording_writer *writer)
{
    return writer->size;
}
