/* One record of a ring, and its compact copy. The first word chooses the fields of a sample. */
#include "agent/perf/perf_record.h"
#include "tests/fuzz/fuzz.h"

#define OPTIONAL_FIELDS (PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER)

static bool is_same(const void *one, size_t one_size, const void *other, size_t other_size)
{
    return one_size == other_size && (!one_size || memcmp(one, other, one_size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    uint64_t fields = RECORD_FIELDS | (cursor_u64(&input) & OPTIONAL_FIELDS);
    size_t record_size = MIN(cursor_left(&input), RECORD_SIZE_LIMIT - 1) & ~(size_t)7;
    AUTO_FREE uint8_t *aligned = duplicate(bytes + input.at, record_size);
    AUTO(buffer) struct buffer compact = {0};
    struct perf_record first, second;

    perf_record_parse(aligned, record_size, fields, &first);
    if (first.type == PERF_RECORD_MMAP2)
        require(strlen(first.mapping.path) < record_size);
    if (first.type == PERF_RECORD_COMM)
        require(strlen(first.name.text) < record_size);
    if (first.type != PERF_RECORD_SAMPLE)
        return 0;

    perf_record_copy_compact(aligned, record_size, fields, &compact);
    perf_record_parse(compact.bytes, compact.size, fields, &second);
    require(second.type == first.type && compact.size <= record_size);
    require(is_same(first.sample.kernel.addresses, first.sample.kernel.length * sizeof(uint64_t),
                    second.sample.kernel.addresses,
                    second.sample.kernel.length * sizeof(uint64_t)));

    /* The kernel's copy is cut to whole words. One from eBPF is compact already, and stays. */
    const struct snapshot *user = &first.sample.user;
    size_t kept =
        first.sample.payload.stack.bytes ? user->stack_size : user->stack_size & ~(size_t)7;

    require(is_same(user->stack, kept, second.sample.user.stack, second.sample.user.stack_size));
    return 0;
}
