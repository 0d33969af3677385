#include "proto/recording.h"

#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_SIZE (256 * KIB)

struct frame_scanner {
    const char *path;
    int fd;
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
    ssize_t size = TEMP_FAILURE_RETRY(read(reading->fd, room, CHUNK_SIZE));

    if (size < 0) {
        error_system(error, errno, "cannot read %s", reading->path);
        if (error->code == EISDIR)
            error_remedy(error, "if it is a collector's store: virtprof report --store %s",
                         reading->path);
        return false;
    }
    reading->bytes.size += size;
    reading->has_ended = size == 0;
    return true;
}

static bool refuse_unknown(const char *path, struct error *error)
{
    error_set(error, "%s is not a virtprof recording", path);
    return error_remedy(error, "recordings are made by 'virtprof record'");
}

/* Turns away the files that people are likely to bring by mistake. */
static bool check_start(const struct frame_scanner *reading, struct error *error)
{
    static const struct {
        const char *magic, *kind, *remedy;
    } others[] = {
        {"PERFILE2", "perf.data file", "read it with 'perf report', or use 'virtprof record'"},
        {"SQLite format 3", "database", "for a store, give its folder to --store"},
        {"\x1f\x8b", "gzip file", "if it holds a recording, unpack it with gunzip first"},
        {"\177ELF", "program", "to profile it: virtprof record -- PROGRAM"},
    };

    if (!reading->bytes.size) {
        error_set(error, "%s is empty", reading->path);
        return error_remedy(error, "recordings are made by 'virtprof record'");
    }
    TABLE_EACH (other, others) {
        size_t size = strlen(other->magic);

        if (reading->bytes.size >= size && memcmp(reading->bytes.bytes, other->magic, size) == 0) {
            error_set(error, "%s is a %s, not a virtprof recording", reading->path, other->kind);
            return error_remedy(error, "%s", other->remedy);
        }
    }
    return true;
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
                return reading->has_anything || refuse_unknown(reading->path, error);
            /* Another recording may have been joined on after the cut, so look on. */
            damage->is_truncated = true;
            frame.size = 1;
            break;
        case FRAME_NOISE:
            damage->noise_bytes += damage->is_truncated ? 0 : frame.size;
            /* A damaged start is forgiven, but no frame is so long that none would follow. */
            if (!reading->has_anything && damage->noise_bytes > FRAME_PAYLOAD_LIMIT)
                return refuse_unknown(reading->path, error);
            break;
        case FRAME_REFUSED:
            return error_prefix(error, "cannot read %s", reading->path);
        case FRAME_MESSAGE:
        case FRAME_PREAMBLE:
            reading->has_anything = true;
            if (frame.message && !take(context, frame.message, error))
                return false;
            break;
        }
        reading->at += frame.size;
    }
}

bool recording_read(const char *path, message_reader *take, void *context,
                    struct recording_damage *damage, struct error *error)
{
    AUTO_CLOSE int fd = text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                              : open(path, O_RDONLY | O_CLOEXEC);

    *damage = (struct recording_damage){0};
    if (fd < 0) {
        error_system(error, errno, "cannot open %s", path);
        if (error->code == EACCES)
            error_remedy(error, "a recording is private to whoever made it: use sudo, or chown it");
        if (error->code == ENOENT)
            error_remedy(error, "name a file that 'virtprof record' made");
        return false;
    }
    return recording_read_from(fd, path, take, context, damage, error);
}

bool recording_read_from(int fd, const char *name, message_reader *take, void *context,
                         struct recording_damage *damage, struct error *error)
{
    struct frame_scanner reading = {.path = name, .fd = fd};

    *damage = (struct recording_damage){0};

    bool done = read_more(&reading, error) && check_start(&reading, error) &&
                read_frames(&reading, take, context, damage, error);

    buffer_release(&reading.bytes);
    return done;
}
