/* The search for an ELF image in an archive, which has the input after its first page. */
#include "agent/elf/embedded_image.h"
#include "common/file.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO(target_file) struct target_file file = {.fd = memfd_create("archive", 0)};
    uint64_t page = getpagesize(), start;

    require(lseek(file.fd, (off_t)page, SEEK_SET) > 0 && file_write_all(file.fd, bytes, size) &&
            fstat(file.fd, &file.status) == 0);
    for (uint64_t offset = 0; offset < 4 * page; offset += page)
        if (embedded_image_find(&file, offset, &start))
            require(start >= page && start <= offset && start - page < size);
    return 0;
}
