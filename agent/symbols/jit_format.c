#include "agent/symbols/jit_format.h"

#include "common/clock.h"
#include "common/hash.h"

#define READ_AHEAD (16 * KIB)
#define TAIL_SIZE 256
/* Files are stamped by the kernel's last tick, and ticks stall while a host withholds the vCPU. */
#define FILE_TIME_LAG (200 * MILLISECOND)

struct cursor jit_reader_peek(struct jit_reader *reader, uint64_t offset, size_t size)
{
    struct buffer *window = &reader->window;

    if (offset >= reader->end)
        return (struct cursor){.failed = true};

    uint64_t left = reader->end - offset;

    if (offset < reader->window_at || offset + MIN(size, left) > reader->window_at + window->size) {
        size_t wanted = MIN(size + READ_AHEAD, left);

        window->size = 0;

        ssize_t got =
            target_file_read(&reader->file, buffer_reserve(window, wanted), wanted, offset);

        window->size = MAX(got, 0);
        reader->window_at = offset;
    }

    size_t skipped = offset - reader->window_at;

    return cursor_over(window->bytes + skipped, MIN(window->size - skipped, left));
}

/* Of the bytes before `end`. `has_more` says whether any follow. */
static uint64_t hash_tail(const struct target_file *opened, uint64_t end, bool *has_more)
{
    char tail[TAIL_SIZE + 1];
    ssize_t size = (ssize_t)MIN(end, TAIL_SIZE);
    ssize_t got = target_file_read(opened, tail, size + 1, end - size);

    *has_more = got > size;
    return hash_bytes(tail, MAX(MIN(got, size), 0));
}

bool jit_reader_has_changed(const struct jit_reader *reader)
{
    bool has_more;

    return hash_tail(&reader->file, reader->size, &has_more) != reader->tail_hash || has_more;
}

/* When it was last written, on the monotonic clock, and late rather than early. */
static int64_t time_of_writing(const struct stat *status)
{
    int64_t wall = clock_wall(), now = clock_monotonic();
    int64_t seconds = MAX(MIN(status->st_mtim.tv_sec, wall / SECOND + 1), 0);

    return now - MAX(wall - seconds * SECOND - status->st_mtim.tv_nsec - FILE_TIME_LAG, 0);
}

bool jit_reader_reopen(struct jit_reader *reader, struct target_file opened)
{
    bool has_more;
    bool is_same = opened.status.st_ino == reader->file.status.st_ino &&
                   hash_tail(&opened, reader->size, &has_more) == reader->tail_hash;

    if (!is_same) {
        reader->base += reader->size;
        reader->head.size = 0;
    }
    target_file_auto(&reader->file);
    reader->file = opened;
    reader->window.size = 0;
    reader->size = opened.status.st_size;
    reader->tail_hash = hash_tail(&opened, reader->size, &has_more);
    reader->written_at = time_of_writing(&opened.status);
    return is_same;
}

void jit_function_free(struct jit_function *function)
{
    free(function->name);
    ARRAY_RELEASE(&function->lines);
    buffer_release(&function->files);
    eh_frame_free(function->eh_frame);
    free(function);
}

size_t jit_function_memory(const struct jit_function *function)
{
    return sizeof(*function) + strlen(function->name) + function->files.capacity +
           function->lines.capacity * sizeof(struct jit_line) + eh_frame_memory(function->eh_frame);
}
