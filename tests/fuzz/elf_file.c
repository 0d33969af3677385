/* A whole ELF file: headers, symbols, PLT stubs and unwind tables. Any small program is a seed. */
#include "tests/fuzz/binary_probe.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    probe_binary(bytes, size);
    return 0;
}
