/* Folded stacks and the text of `perf script`, packed or not. */
#include "tests/fuzz/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    import_and_show(bytes, size);
    return 0;
}
