/* The table of a Go program's functions. */
#include "tests/fuzz/binary_probe.h"
#include "tests/fuzz/elf_wrapper.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    /* Half of the inputs get a sound header, which chance would hardly find. */
    uint64_t header[9] = {0x08010000fffffff1, 4, 0, WRAPPED_AT, 72, 0, 0, 120, 160};
    static const uint64_t older[][9] = {{0x08010000fffffffa, 4, 0, 72, 0, 0, 120, 160},
                                        {0x08010000fffffffb, 8}};
    AUTO(buffer) struct buffer table = {0};

    buffer_append(&table, size % 4 == 1 ? header : older[size / 4 % 2],
                  size % 2 ? sizeof(header) : 0);
    buffer_append(&table, bytes, size);

    AUTO(buffer) struct buffer file = elf_around(".gopclntab", table.bytes, table.size);

    probe_binary(file.bytes, file.size);
    return 0;
}
