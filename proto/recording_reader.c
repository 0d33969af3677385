#include "proto/recording.h"

#include "common/cursor.h"
#include "common/progress.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_SIZE (256 * KIB)

struct frame_scanner {
    const char *path;
    struct cursor held;             /* comes first */
    int fd;                         /* or -1 */
    struct progress_line *progress; /* or NULL */
    uint64_t size, bytes_read;
    struct buffer bytes;
    size_t at;
    bool has_ended;
    bool has_anything; /* intact */
};

static bool read_more(struct frame_scanner *reading, struct error *error)
{
    buffer_consume(&reading->bytes, reading->at);
    reading->at = 0;

    uint8_t *room = buffer_reserve(&reading->bytes, CHUNK_SIZE);
    ssize_t size = (ssize_t)MIN(cursor_left(&reading->held), CHUNK_SIZE);

    if (size)
        memcpy(room, cursor_take(&reading->held, size), size);
    else if (reading->fd >= 0)
        size = TEMP_FAILURE_RETRY(read(reading->fd, room, CHUNK_SIZE));
    if (size < 0) {
        error_system(error, errno, "cannot read %s", reading->path);
        if (error->code == EISDIR)
            error_remedy(error, "if it is a collector's store: virtprof report --store %s",
                         reading->path);
        return false;
    }
    reading->bytes.size += size;
    reading->bytes_read += size;
    reading->has_ended = size == 0;
    return true;
}

static bool refuse_unknown(const struct frame_scanner *reading, struct error *error)
{
    error_set(error, "%s is %s", reading->path,
              reading->bytes_read
                  ? "not a virtprof recording, nor another profile that virtprof reads"
                  : "empty");
    return error_remedy(error, RECORDING_FORMATS_REMEDY);
}

static bool read_frames(struct frame_scanner *reading, message_reader *take, void *context,
                        struct recording_damage *damage, struct error *error)
{
    AUTO(codec) struct codec *codec = codec_new();

    for (;;) {
        size_t left = reading->bytes.size - reading->at;
        struct frame_result frame =
            frame_read(codec, reading->bytes.bytes + reading->at, left, error);

        switch (frame.kind) {
        case FRAME_INCOMPLETE:
            if (!reading->has_ended) {
                if (!read_more(reading, error))
                    return false;
                break;
            }
            if (!left)
                return reading->has_anything || refuse_unknown(reading, error);
            /* Another recording may have been joined on after the cut, so look on. */
            damage->is_truncated = true;
            frame.size = 1;
            break;
        case FRAME_NOISE:
            damage->noise_bytes += damage->is_truncated ? 0 : frame.size;
            /* A damaged start is forgiven, but no frame is so long that none would follow. */
            if (!reading->has_anything && damage->noise_bytes > FRAME_PAYLOAD_LIMIT)
                return refuse_unknown(reading, error);
            break;
        case FRAME_REFUSED:
            return error_prefix(error, "cannot read %s", reading->path);
        case FRAME_MESSAGE:
        case FRAME_PREAMBLE:
            reading->has_anything = true;
            if (reading->progress)
                progress_of_reading(reading->progress, reading->path, reading->bytes_read - left,
                                    reading->size);
            if (frame.message && !take(context, frame.message, error))
                return false;
            break;
        }
        reading->at += frame.size;
    }
}

void recording_source_release(struct recording_source *source)
{
    buffer_release(&source->held);
    if (source->has_rest)
        descriptor_auto(&source->rest_fd);
}

const char *recording_source_name(const struct recording_source *source)
{
    return text_equal(source->path, "-") ? "standard input" : source->path;
}

int recording_open(const char *path, struct error *error)
{
    int fd = text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(path, O_RDONLY | O_CLOEXEC);

    if (fd >= 0)
        return fd;
    error_system(error, errno, "cannot open %s", path);
    if (error->code == EACCES)
        error_remedy(error, "a recording is private to whoever made it: use sudo, or chown it");
    if (error->code == ENOENT)
        error_remedy(error, RECORDING_FORMATS_REMEDY);
    return -1;
}

static bool scan(struct frame_scanner reading, message_reader *take, void *context,
                 struct recording_damage *damage, struct error *error)
{
    bool done = read_more(&reading, error) && read_frames(&reading, take, context, damage, error);

    buffer_release(&reading.bytes);
    return done;
}

bool recording_read(const struct recording_source *source, message_reader *take, void *context,
                    struct recording_damage *damage, struct error *error)
{
    AUTO_CLOSE int fd = source->is_held ? -1 : recording_open(source->path, error);
    AUTO(progress) struct progress_line progress = {0};
    struct stat status;
    struct frame_scanner reading = {
        .path = recording_source_name(source),
        .held = cursor_over(source->held.bytes, source->held.size),
        .fd = source->has_rest ? source->rest_fd : fd,
        .progress = &progress,
    };

    *damage = (struct recording_damage){0};
    if (fd < 0 && !source->is_held)
        return false;
    reading.size = reading.fd >= 0 && fstat(reading.fd, &status) == 0 ? (size_t)status.st_size
                                                                      : source->held.size;
    return scan(reading, take, context, damage, error);
}

bool recording_read_from(int fd, const char *name, message_reader *take, void *context,
                         struct recording_damage *damage, struct error *error)
{
    *damage = (struct recording_damage){0};
    return scan((struct frame_scanner){.path = name, .fd = fd}, take, context, damage, error);
}
