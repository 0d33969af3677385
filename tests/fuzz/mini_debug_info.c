/* .gnu_debugdata: the bytes as they are, and, since xz checks its sums, packed. */
#include "tests/fuzz/binary_probe.h"
#include "tests/fuzz/elf_wrapper.h"

#include <lzma.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void probe_section(const uint8_t *bytes, size_t size)
{
    AUTO(buffer) struct buffer file = elf_around(".gnu_debugdata", bytes, size);

    probe_binary(file.bytes, file.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    size_t capacity = lzma_stream_buffer_bound(size), packed_size = 0;
    AUTO_FREE uint8_t *packed = allocate(capacity, 1);

    probe_section(bytes, size);
    if (lzma_easy_buffer_encode(0, LZMA_CHECK_CRC32, NULL, bytes, size, packed, &packed_size,
                                capacity) == LZMA_OK)
        probe_section(packed, packed_size);
    return 0;
}
