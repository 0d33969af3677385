#include "agent/symbols/jit_format.h"

#define READ_AHEAD (16 * KIB)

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
