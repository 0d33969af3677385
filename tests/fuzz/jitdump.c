/* A JIT's jitdump file, with its lines and unwind tables. */
#include "tests/fuzz/jit_probe.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct mapping mapping = {.path = "/jit-1.dump"};

    probe_jit_file(jit_file_of_jitdump(&(struct process_view){0}, &mapping, NULL), bytes, size);
    return 0;
}
