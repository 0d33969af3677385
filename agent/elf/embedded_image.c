#include "agent/elf/embedded_image.h"

#include "agent/elf/elf_file.h"

#include <unistd.h>

#define MAX_CODE_OFFSET (128 * MIB) /* lld puts all constants before the code */
#define BLOCK_SIZE (256 * KIB)
#define MAX_TRIED 16 /* the constants may hold other images */

static bool has_code_at(const struct target_file *file, uint64_t start, uint64_t offset)
{
    AUTO(elf_file) struct elf_file *elf = elf_file_new(image_inside_file(file, start));

    return elf && elf_file_has_code_in(elf, offset - start, getpagesize());
}

bool embedded_image_find(const struct target_file *file, uint64_t offset, uint64_t *start)
{
    AUTO_FREE uint8_t *block = reallocate(NULL, BLOCK_SIZE, 1);
    uint64_t page = getpagesize(), block_at = UINT64_MAX;
    unsigned tried = 0;

    for (*start = offset; *start >= page && offset - *start < MAX_CODE_OFFSET; *start -= page) {
        if (*start < block_at) {
            block_at = *start - *start % BLOCK_SIZE;
            if (file->fd < 0 || target_file_read(file, block, BLOCK_SIZE, block_at) <
                                    (ssize_t)(*start - block_at + SELFMAG))
                return false;
        }
        if (memcmp(block + (*start - block_at), ELFMAG, SELFMAG) == 0 && tried++ < MAX_TRIED &&
            has_code_at(file, *start, offset))
            return true;
    }
    return false;
}
