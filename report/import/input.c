#include "report/import/input.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#define CHUNK_SIZE (256 * KIB)
#define GZIP_MAGIC "\x1f\x8b"
#define GZIP_WINDOW (16 + MAX_WBITS)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define QUOTED_SIZE 60

void input_release(struct input *input)
{
    if (input->gzip)
        inflateEnd(input->gzip);
    free(TAKE(input->gzip));
    buffer_release(&input->bytes);
    buffer_release(&input->packed);
    progress_end(&input->progress);
}

static ssize_t read_chunk(struct input *input, uint8_t *room, struct error *error)
{
    ssize_t size = input->tool ? tool_read(input->tool, room, CHUNK_SIZE, error)
                               : TEMP_FAILURE_RETRY(read(input->fd, room, CHUNK_SIZE));

    if (size < 0 && !input->tool)
        error_system(error, errno, "cannot read %s", input->name);
    input->bytes_read += MAX(size, 0);
    return size;
}

/* Files that were joined with cat are several members, one after the other. */
static ssize_t unpack_chunk(struct input *input, uint8_t *room, struct error *error)
{
    z_stream *gzip = input->gzip;

    gzip->next_out = room;
    gzip->avail_out = CHUNK_SIZE;
    while (gzip->avail_out == CHUNK_SIZE) {
        if (!gzip->avail_in) {
            gzip->next_in = input->packed.bytes;

            ssize_t size = read_chunk(input, gzip->next_in, error);

            if (size < 0 || (!size && !input->is_within_member))
                return size;
            gzip->avail_in = size;
        }

        int status = inflate(gzip, Z_NO_FLUSH);

        if (status != Z_OK && status != Z_STREAM_END) {
            error_set(error, "cannot unpack %s: %s", input->name, gzip->msg ?: "it is cut short");
            error_remedy(error, "copy or fetch it again");
            return -1;
        }
        input->is_within_member = status == Z_OK;
        if (status == Z_STREAM_END)
            inflateReset(gzip);
    }
    return (ssize_t)(CHUNK_SIZE - gzip->avail_out);
}

static bool read_more(struct input *input, struct error *error)
{
    buffer_consume(&input->bytes, input->at);
    input->at = 0;

    uint8_t *room = buffer_reserve(&input->bytes, CHUNK_SIZE + 1);
    ssize_t size = input->gzip ? unpack_chunk(input, room, error) : read_chunk(input, room, error);

    if (size < 0)
        return false;
    room[size] = '\0';
    input->bytes.size += size;
    input->bytes_unpacked += size;
    input->has_ended = !size;
    progress_of_reading(&input->progress, input->name, input->bytes_read, input->size);
    return MAX(input->bytes_unpacked, input->size) <= INPUT_SIZE_LIMIT ||
           error_set(error, "cannot read %s: it holds over %" PRIu64 " GiB", input->name,
                     INPUT_SIZE_LIMIT >> 30);
}

bool input_fill(struct input *input, size_t wanted, struct error *error)
{
    while (!input->has_failed && !input->has_ended && input->bytes.size - input->at < wanted)
        input->has_failed = !read_more(input, error);
    return !input->has_failed;
}

bool input_fill_all(struct input *input, size_t limit, const char *what, struct error *error)
{
    if (input->size <= limit && !input_fill(input, limit + 1, error))
        return false;
    return input->has_ended || error_set(error, "cannot read %s: %s may hold at most %zu MiB",
                                         input->name, what, limit / MIB);
}

bool input_detect_gzip(struct input *input, struct error *error)
{
    if (!input_fill(input, strlen(GZIP_MAGIC), error))
        return false;
    if (strncmp((const char *)input->bytes.bytes, GZIP_MAGIC, strlen(GZIP_MAGIC)) != 0)
        return true;
    input->packed = input->bytes;
    input->bytes = (struct buffer){0};
    input->bytes_unpacked = 0;
    input->gzip = NEW(z_stream);
    input->gzip->next_in = input->packed.bytes;
    input->gzip->avail_in = input->packed.size;
    if (inflateInit2(input->gzip, GZIP_WINDOW) != Z_OK)
        must_have(NULL);
    return input_fill(input, 1, error);
}

bool span_to_number(struct text_span span, uint64_t *number)
{
    *number = 0;
    for (const char *at = span.start; at < span.end; at++) {
        if (!is_digit(*at))
            return false;
        *number = *number < UINT64_MAX / 10 ? *number * 10 + (*at - '0') : UINT64_MAX;
    }
    return span.start < span.end;
}

uint32_t span_take_line_number(struct text_span *place)
{
    const char *colon = memrchr(place->start, ':', span_size(*place));
    uint64_t number;

    if (!colon || !span_to_number((struct text_span){colon + 1, place->end}, &number))
        return 0;
    place->end = colon;
    return number <= UINT32_MAX ? number : 0;
}

static bool refuse_bytes(struct input *input, bool is_too_long, struct error *error)
{
    input->has_failed = true;
    if (is_too_long)
        return error_set(error, "cannot read %s: line %" PRIu64 " is longer than %zu MiB",
                         input->name, input->line_number + 1, INPUT_LINE_LIMIT / MIB);
    return error_set(error, "cannot read %s: line %" PRIu64 " is not text: it has a NUL byte",
                     input->name, input->line_number + 1);
}

static bool take_line(struct input *input, char **start, char **end, struct error *error)
{
    for (size_t size = 0;;) {
        size_t left = input->bytes.size - input->at;

        *start = (char *)input->bytes.bytes + input->at;
        if (left && input->follows_carriage_return) {
            input->follows_carriage_return = false;
            input->at += **start == '\n';
            continue;
        }
        size += left ? strcspn(*start + size, "\r\n") : 0;
        *end = *start + size;
        if (size > INPUT_LINE_LIMIT || (size < left && !**end))
            return refuse_bytes(input, size > INPUT_LINE_LIMIT, error);
        if (size < left || (left && input->has_ended)) {
            input->follows_carriage_return = **end == '\r';
            input->at += MIN(size + 1, left);
            input->line_number++;
            return true;
        }
        if (input->has_ended || !input_fill(input, left + 1, error))
            return false;
    }
}

bool input_line(struct input *input, struct text_span *line, struct error *error)
{
    if (!input_fill(input, 1, error))
        return false;
    for (char *start, *end; take_line(input, &start, &end, error);) {
        /* Files that were joined have one at the start of each. */
        while (span_starts_with((struct text_span){start, end}, BYTE_ORDER_MARK))
            start += strlen(BYTE_ORDER_MARK);
        while (end > start && is_space(end[-1]))
            end--;
        *end = '\0';
        *line = (struct text_span){start, end};
        if (start < end)
            return true;
    }
    return false;
}

bool input_refuse_line(const struct input *input, struct text_span line, const char *problem,
                       struct error *error)
{
    line = span_trim(line);

    /* A long stack's fault is mostly at its end. */
    bool is_long = span_size(line) / 2 > QUOTED_SIZE;

    return error_set(error, "cannot read %s: line %" PRIu64 " %s: '%.*s%s%s'", input->name,
                     input->line_number, problem, is_long ? QUOTED_SIZE : (int)span_size(line),
                     line.start, is_long ? "..." : "", is_long ? line.end - QUOTED_SIZE : "");
}
