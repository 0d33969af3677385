/* A JIT's perf map. */
#include "tests/fuzz/jit_probe.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    probe_jit_file(jit_file_of_perf_map(&(struct process_view){0}), bytes, size);
    return 0;
}
