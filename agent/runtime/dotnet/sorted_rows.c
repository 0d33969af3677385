#include "agent/runtime/dotnet/sorted_rows.h"

#define LAST_READ_SIZE (2 * KIB) /* costs no more than one row does */

bool byte_source_read(struct byte_source source, uint64_t at, void *into, size_t size)
{
    if (!source.file)
        return runtime_read(source.process, at, into, size);
    if (image_read(source.file, at, into, size))
        return true;
    memset(into, 0, size);
    return false;
}

bool sorted_rows_count_up_to(const struct sorted_rows *rows, uint64_t key, uint32_t *count)
{
    uint64_t low = 0, high = rows->count;
    uint8_t block[LAST_READ_SIZE];

    while ((high - low) * rows->size > sizeof(block)) {
        uint64_t middle = (low + high) / 2, found = 0;

        if (!byte_source_read(rows->source, rows->start + middle * rows->size + rows->key_at,
                              &found, rows->key_size))
            return false;
        if (found <= key)
            low = middle + 1;
        else
            high = middle;
    }

    struct cursor rest = cursor_over(block, (high - low) * rows->size);

    if (!byte_source_read(rows->source, rows->start + low * rows->size, block, rest.size))
        return false;
    for (*count = low; *count < high; ++*count) {
        cursor_seek(&rest, (*count - low) * rows->size + rows->key_at);
        if (cursor_number(&rest, rows->key_size) > key)
            break;
    }
    return true;
}
