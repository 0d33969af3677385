/* A debug file, after its length in two bytes, and then a file of its split DWARF. */
#include "common/file.h"
#include "report/symbolize/dwarf_reader.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

static int file_of(struct cursor bytes)
{
    int fd = memfd_create("debug", 0);

    require(file_write_all(fd, bytes.bytes, bytes.size));
    return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    AUTO_CLOSE int program = file_of(cursor_slice(&input, cursor_u16(&input)));
    AUTO_CLOSE int split = file_of(cursor_slice(&input, cursor_left(&input)));
    AUTO(dwarf_reader) struct dwarf_reader *reader = dwarf_reader_new(program);
    struct source_place places[INLINE_DEPTH_LIMIT];
    AUTO(buffer) struct buffer checksums = {0};
    const char *name, *folder;

    for (uint64_t address = 0x200; reader && address < 0x300; address += 16) {
        if (dwarf_reader_lacks_split(reader, address, &name, &folder))
            dwarf_reader_add_split(reader, address, split);
        require(dwarf_reader_places(reader, address, places) - 1 < INLINE_DEPTH_LIMIT);
        dwarf_reader_checksums(reader, address, &checksums);
    }
    return 0;
}
